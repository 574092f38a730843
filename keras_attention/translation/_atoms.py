"""From texts to atoms: their words, numbers, tags and signs, and what a model reads for each."""

from typing import NamedTuple

import tensorflow as tf
import tensorflow_text

from keras_attention._core.tensors import Tensor
from keras_attention.text import _rules
from keras_attention.text._conventions import Conventions
from keras_attention.translation import _flat
from keras_attention.translation._flat import following, matches, previous
from keras_attention.translation._kinds import Kinds, SegmentCounts, Switches
from keras_attention.translation._respelling import match_quotes, read_case
from keras_attention.translation._sentences import begins_sentence


def clean(texts: Tensor, on: Switches) -> Tensor:
    visible = texts = tf.strings.regex_replace(_flat.to_valid_utf8(texts), "[\\x00\ufeff]", "")
    for old, new in _rules.INVISIBLE:
        visible = tf.strings.regex_replace(visible, old, new)
    texts = tf.where(on["drop_invisible"], visible, texts)
    # Composing takes quadratic time in a run of accents.
    texts = tf.strings.regex_replace(texts, r"(\pM{8})\pM{24}\pM*", r"\1")
    return tensorflow_text.normalize_utf8(texts, "NFC")


class Atoms(NamedTuple):
    """Of all texts, end to end. A text's last atom is empty, and has its closing blanks.

    A segment is what a model translates at once: a sentence, a line or a whole text.
    """

    rows: Tensor
    segments: Tensor
    gaps: Tensor
    """The blanks before each."""
    written: Tensor
    read: Tensor
    """What the model gets instead, with a space if `spaced`."""
    spaced: Tensor
    starts: Tensor
    """Whether it begins a segment."""
    runs_on: Tensor
    """Whether it begins a sentence in running text, where the script decides on a space."""
    is_mark: Tensor
    """The model does not see it, and it is put back by the attention."""
    is_slot: Tensor
    """The model sees a stand-in, and writes that where it belongs."""
    is_tag: Tensor
    in_capitals: Tensor
    is_lone_word: Tensor


def find_atoms(texts: Tensor, most: int, on: Switches, conventions: Conventions) -> Atoms:
    """`texts` are clean. Of each, no more than `most + 1` atoms are kept."""
    kinds = Kinds(texts, most, on, conventions)
    block = kinds.tag & matches(kinds.written, _rules.BLOCK_TAG)
    broken = on["split_lines"] & (matches(kinds.gaps, _rules.BREAK) | block | previous(block))
    heads = kinds.first | broken
    sentence, parted = begins_sentence(kinds, heads, conventions)
    sentence &= on["split_sentences"]
    starts = kinds.first | (broken | sentence) & ~kinds.empty
    segments = SegmentCounts(starts)

    recased, name, in_capitals = read_case(kinds, segments, on, conventions)
    number = on["keep_numbers"] & kinds.number
    slot = name | number | on["taught"] & kinds.placeholder
    words = segments.total(kinds.letters & ~name)
    bullet = heads & matches(kinds.written, _rules.BULLET) & following(kinds.spaced)
    loose = kinds.sign | kinds.placeholder & ~slot | on["keep_markup"] & bullet
    mark = loose | kinds.tag | on["keep_wordless"] & tf.equal(words, 0)
    slot &= ~mark

    read = match_quotes(recased, kinds, on, conventions)
    counts = number | matches(kinds.written, _rules.COUNT)
    for slots, which in ((_rules.NUMBER_SLOTS, slot & counts), (_rules.WORD_SLOTS, slot & ~counts)):
        read = tf.where(which, tf.gather(list(slots), segments.before(which) % len(slots)), read)
    # An initial or a title takes its full stop along.
    inner_dot = tf.equal(kinds.written, ".") & ~kinds.spaced & following(kinds.word & ~starts)
    dotted = name & slot & matches(kinds.written, _rules.ABBREVIATION) & following(inner_dot)
    written = tf.where(previous(dotted), "", kinds.written + tf.where(dotted, ".", ""))
    # Taking a mark out must neither join two words nor part a word from its full stop.
    hugged = following(kinds.stop | kinds.closer)
    spaced = tf.where(mark, kinds.spaced & ~hugged | loose & following(kinds.word), kinds.spaced)
    spaced |= kinds.sign & matches(kinds.written, _rules.SPACE_ENTITY)
    short = kinds.word | (tf.strings.length(kinds.written, unit="UTF8_CHAR") <= 4)
    lone = tf.equal(segments.total(kinds.letters | kinds.number | kinds.placeholder), 1)
    return Atoms(
        rows=kinds.rows,
        segments=segments.numbers,
        gaps=tf.where(on["split_lines"] | ~(kinds.first | kinds.empty), kinds.gaps, ""),
        written=written,
        read=tf.where(mark | previous(dotted), "", read),
        spaced=spaced,
        starts=starts,
        runs_on=sentence & ~heads & (tf.equal(kinds.gaps, " ") | ~parted),
        is_mark=mark & ~kinds.empty,
        is_slot=slot,
        is_tag=kinds.tag,
        in_capitals=in_capitals,
        is_lone_word=on["trim_repeats"] & lone & (segments.total(kinds.letters & short) > 0),
    )
