"""Choosing treatments from a corpus or a vocabulary, teaching them, and storing them."""

import dataclasses
import random
import re

import pytest

from keras_attention import models
from keras_attention.errors import InputError
from keras_attention.text import _rules, _survey
from keras_attention.text._conventions import SWITCHES
from keras_attention.translation import Tokenizer, Translator, Treatments

pytestmark = pytest.mark.tensorflow

_lottery = random.Random(0)
LEXICON = {
    "".join(_lottery.choices("aeioubdgkl", k=5)): "".join(_lottery.choices("aeiouprstv", k=5))
    for _ in range(200)
}
SLOT = f"[{_rules.WORD_SLOTS}{_rules.NUMBER_SLOTS}]"


def sentences(count, seed=1):
    """A made-up language pair, which translates word for word."""
    lottery = random.Random(seed)
    for _ in range(count):
        words = lottery.sample(list(LEXICON), 6)
        yield tuple(" ".join(x).capitalize() + "." for x in (words, map(LEXICON.get, words)))


def summaries():
    pairs = list(sentences(1500))
    return [(" ".join(x for x, _ in pairs[at : at + 5]), pairs[at][0]) for at in range(0, 1500, 5)]


PAIRS = list(sentences(1000))


@pytest.mark.parametrize(
    ("corpus", "off"),
    [
        (PAIRS, set()),
        ([(f"{x} {at}", f"{y} {at}") for at, (x, y) in enumerate(PAIRS)], set()),
        (
            [(f"{x} {at}", f"{y} {at + 1}") for at, (x, y) in enumerate(PAIRS)],
            {"keep_numbers", "keep_wordless"},
        ),
        ([(f"<b>{x}</b>", y) for x, y in PAIRS], {"keep_markup"}),
        ([(x.title(), y) for x, y in PAIRS], {"keep_names"}),
        (summaries(), SWITCHES.keys() - {"drop_invisible", "match_quotes", "restore_case"}),
        (
            [(f"{day} May 1999", f"1999-05-{day:02}") for day in range(1, 31)],
            SWITCHES.keys() - {"drop_invisible", "split_lines"},
        ),
        (
            [(word, " ".join(sounds)) for word, sounds in LEXICON.items()],
            SWITCHES.keys() - {"drop_invisible", "split_lines"},
        ),
    ],
    ids=["prose", "numbers", "other numbers", "no tags", "nouns", "summaries", "dates", "sounds"],
)
def test_the_corpus_decides(corpus, off):
    assert {name for name, on in _survey.switches_for(corpus).items() if not on} == off


def test_a_corpus_shows_its_conventions():
    found = _survey.conventions_of([("It’s „good“ on Ulm Str. 5, so it is Ulm.", "")] * 20)
    assert (found.apostrophes, found.quotes, found.abbreviations) == ("’", "„“", "Str")
    assert found.words.split().index("it") < found.words.split().index("It")


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.learn([text for pair in PAIRS for text in pair], 1400)


def test_lessons_put_a_slot_in_the_place_of_a_word_and_of_its_translation(tokenizer):
    treatments, lessons = Treatments.learn(iter(PAIRS), tokenizer)
    assert treatments.taught and 0.04 * len(PAIRS) < len(lessons) < 0.1 * len(PAIRS)
    assert sum(bool(re.search(SLOT, source)) for source, _ in lessons) == 50
    for source, target in lessons:
        words = source.lower().rstrip(".").split()
        assert [LEXICON.get(x, x) for x in words] == target.lower().rstrip(".").split()


def test_a_choice_overrides_the_corpus(tokenizer):
    off = dict.fromkeys(("keep_markup", "keep_names", "keep_numbers"), False)
    treatments, lessons = Treatments.learn(PAIRS, tokenizer, **off)
    assert treatments.split_sentences and not treatments.taught and not lessons
    with pytest.raises(InputError, match=r"The treatments are .* Received: keep_all"):
        Treatments.learn(PAIRS, tokenizer, keep_all=True)


def test_treatments_are_saved_with_the_translator(tokenizer, tmp_path):
    treatments = dataclasses.replace(Treatments.learn(PAIRS, tokenizer)[0], restore_case=False)
    model = models.luong(tokenizer.vocab_size, tokenizer.vocab_size, units=2)
    Translator(model, tokenizer, treatments=treatments).save(tmp_path / "model.keras")
    assert Translator.load(tmp_path / "model.keras").treatments == treatments


@pytest.mark.parametrize(
    ("words", "unwritten", "on"),
    [
        (2000, range(900), SWITCHES.keys() - {"keep_names", "keep_numbers"}),
        (2000, (), {"drop_invisible", "match_quotes", "restore_case"}),
        (60, range(30), {"drop_invisible", "split_lines"}),
    ],
    ids=["translator", "summariser", "dates"],
)
def test_without_a_corpus_the_vocabulary_decides(words, unwritten, on):
    pieces = ["▁" + "".join(chr(97 + int(digit)) for digit in str(at)) for at in range(words)]
    switches, _ = _survey.from_vocabulary([*pieces, "."], unwritten)
    assert {name for name in switches if switches[name]} == on
