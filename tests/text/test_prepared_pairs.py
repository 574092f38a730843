"""A model is trained on pairs whose markup is hidden as it will be in use."""

import dataclasses

import pytest
import tensorflow as tf

from keras_attention.text._conventions import SWITCHES, Conventions
from keras_attention.translation import Tokenizer, Treatments
from keras_attention.translation._atoms import find_atoms
from tests.text.test_treatments import PAIRS

TAUGHT = Treatments(keep_markup=True, taught=True, conventions=Conventions(words="the &amp;"))
CASES = [
    (("%(a)s by {b}", "{b}: „%(a)s“"), ("\1 by \2", "\2: „\1“")),
    (("%s has %d of %s", "%s hat %d von %s"), ("\1 has \5 of \2", "\1 hat \5 von \2")),
    (("See a.com/en now", "Siehe a.com/de"), ("See \1 now", "Siehe \1")),
    (('A <a href="%(u)s">dog</a>.', 'Ein <a href="%(u)s">Hund</a>.'), ("A dog.", "Ein Hund.")),
    (("**A** [dog](x.md) [runs]", "**Ein** [Hund](x.md)"), ("A dog [runs]", "Ein Hund")),
    (("Done 🎉 now[1]", "Fertig 🎉 jetzt[1]&nbsp;!"), ("Done now", "Fertig jetzt &nbsp;!")),
    (("you &amp; me, 50% of 3", "l&apos; a, 50 %"), ("you &amp; me, 50% of 3", "l&apos; a, 50 %")),
]


@pytest.mark.parametrize(("pair", "expected"), CASES)
def test_both_sides_get_the_slots_that_the_graph_gives_the_source(pair, expected):
    assert list(TAUGHT.prepare([pair])) == [expected]
    on = {name: tf.constant(getattr(TAUGHT, name)) for name in (*SWITCHES, "taught")}
    atoms = find_atoms(tf.constant(pair[:1]), 99, on, TAUGHT.conventions)
    read = tf.strings.reduce_join(tf.where(atoms.spaced, " ", "") + atoms.read)
    assert read.numpy().decode().split() == expected[0].split()


def test_a_span_that_the_target_lacks_gets_no_slot():
    assert list(TAUGHT.prepare([("Hello $name, {x}", "Hallo {x}")])) == [
        ("Hello $name, \1", "Hallo \1")
    ]


@pytest.mark.parametrize("off", ["keep_markup", "taught"])
def test_a_model_that_gets_no_slots_is_trained_on_the_text(off):
    pairs = [pair for pair, _ in CASES]
    assert list(dataclasses.replace(TAUGHT, **{off: False}).prepare(pairs)) == pairs


def test_no_lesson_holds_markup_or_one_slot_for_two_spans():
    pairs = [tuple(f"<b>{text[:-1]}</b> %(name)s" for text in pair) for pair in PAIRS]
    _, lessons = Treatments.learn(pairs, Tokenizer.learn(sum(pairs, ()), 1500))
    assert any("\2" in source for source, _ in lessons)
    for text in sum(lessons, ()):
        assert not set("<%") & set(text) and max(map(text.count, "\1\2\3\4")) <= 1
