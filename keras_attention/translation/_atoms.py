"""From texts to atoms: their words, numbers, tags and signs, and what a model reads for each."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_text

from keras_attention._core.tensors import Tensor
from keras_attention.text import _rules
from keras_attention.text._conventions import Conventions
from keras_attention.translation import _flat
from keras_attention.translation._flat import following, matches, previous

_LONGEST_WORD = 100  # bytes
_HASHES = 2**62

Switches = Mapping[str, Tensor]
"""Each treatment, and `taught`, as a scalar of the graph: changing one needs no new trace."""


def clean(texts: Tensor, on: Switches) -> Tensor:
    # Composing takes quadratic time in a run of accents.
    texts = tf.strings.regex_replace(_flat.to_valid_utf8(texts), r"(\pM{8})\pM{24}\pM*", r"\1")
    visible = texts = tf.strings.regex_replace(texts, "[\\x00\ufeff]", "")
    for old, new in _rules.INVISIBLE:
        visible = tf.strings.regex_replace(visible, old, new)
    return tensorflow_text.normalize_utf8(tf.where(on["drop_invisible"], visible, texts), "NFC")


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


class _Kinds:
    def __init__(self, texts: Tensor, most: int, on: Switches, conventions: Conventions) -> None:
        marked = tf.strings.regex_replace(texts, _rules.ATOM, "\\0\0")
        places, atoms, _ = tf.raw_ops.StringSplitV2(input=marked, sep="\0")
        kept = _flat.indices(places[:, 1] <= most)  # each is at least one token
        self.rows, positions = tf.unstack(tf.cast(tf.gather(places, kept), tf.int32), axis=1)
        atoms, self.first = tf.gather(atoms, kept), tf.equal(positions, 0)
        self.written = written = tf.strings.regex_replace(atoms, f"^[{_rules.BLANKS}]+", "")
        sizes = tf.strings.length(written)
        self.gaps = tf.strings.substr(atoms, 0 * sizes, tf.strings.length(atoms) - sizes)
        self.spaced, self.empty = tf.not_equal(self.gaps, ""), tf.equal(sizes, 0)

        name = tf.strings.regex_replace(written, "^&(.+);$", r"\1")
        self.usual, self.seen = _look_up(name, conventions.words.split())
        self.known = tf.not_equal(self.usual, "")
        escape = tf.not_equal(name, written) & self.known  # a corpus may be full of `&apos;`
        self.placeholder = on["keep_markup"] & matches(written, _rules.PLACEHOLDER) & ~escape
        self.tag = on["keep_markup"] & matches(written, _rules.TAG)
        self.emoji = on["keep_markup"] & matches(written, _rules.EMOJI)
        self.number, self.stop = matches(written, _rules.NUMBER), matches(written, _rules.STOP)
        self.closer = matches(written, _rules.CLOSER) & ~self.spaced
        self.word = matches(written, _rules.WORD) & (sizes <= _LONGEST_WORD)
        self.letters = matches(written, r"(?s).*\pL.*") & ~(
            self.placeholder | self.tag | self.emoji
        )
        self.lowercase = matches(written, r"(?s)\p{Ll}.*")
        self.usually_lowercase = matches(self.usual, r"\p{Ll}.*")


def _look_up(texts: Tensor, words: list[str]) -> tuple[Tensor, Tensor]:
    """The first of `words` that differs at most in case, or ""; and whether one is equal."""

    def find(key: Callable[[Any], Tensor]) -> Tensor:
        with tf.init_scope():
            hashes = tf.strings.to_hash_bucket_fast(key(["", *words]), _HASHES).numpy()
        table, firsts = np.unique(np.append(hashes, _HASHES), return_index=True)
        wanted, table = tf.strings.to_hash_bucket_fast(key(texts), _HASHES), tf.constant(table)
        at = tf.searchsorted(table, wanted)
        return tf.where(tf.equal(tf.gather(table, at), wanted), tf.gather(firsts, at), 0)

    return tf.gather(tf.constant(["", *words]), find(_upper)), find(tf.identity) > 0


def _upper(texts: Tensor) -> Tensor:
    return tf.strings.upper(texts, "utf-8")


def _capitalize(words: Tensor) -> Tensor:
    first = _upper(tf.strings.substr(words, 0, 1, "UTF8_CHAR"))
    return first + tf.strings.regex_replace(words, "^.", "")


def find_atoms(texts: Tensor, most: int, on: Switches, conventions: Conventions) -> Atoms:
    """`texts` are clean. Of each, no more than `most + 1` atoms are kept."""
    kinds = _Kinds(texts, most, on, conventions)
    block = kinds.tag & matches(kinds.written, _rules.BLOCK_TAG)
    broken = on["split_lines"] & (matches(kinds.gaps, _rules.BREAK) | block | previous(block))
    heads = kinds.first | broken
    sentence = on["split_sentences"] & _begins_sentence(kinds, heads, conventions)
    starts = kinds.first | (broken | sentence) & ~kinds.empty
    segments = _Segments(starts)

    recased, name, in_capitals = _read_case(kinds, segments, on, conventions)
    number = on["keep_numbers"] & kinds.number
    slot = name | number | on["taught"] & kinds.placeholder
    words = segments.total(kinds.letters & ~name)
    bullet = heads & matches(kinds.written, _rules.BULLET) & following(kinds.spaced)
    loose = kinds.emoji | kinds.placeholder & ~slot | on["keep_markup"] & bullet
    mark = loose | kinds.tag | on["keep_wordless"] & tf.equal(words, 0)
    slot &= ~mark

    read = _match_quotes(recased, kinds.rows, tf.size(texts), on, conventions)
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
        runs_on=sentence & ~heads & matches(kinds.gaps, " ?"),
        is_mark=mark & ~kinds.empty,
        is_slot=slot,
        is_tag=kinds.tag,
        in_capitals=in_capitals,
        is_lone_word=on["trim_repeats"] & lone & (segments.total(kinds.letters & short) > 0),
    )


class _Segments:
    """Counts over each atom's segment."""

    def __init__(self, starts: Tensor) -> None:
        self.numbers, self._firsts = _flat.count(starts) - 1, _flat.indices(starts)

    def total(self, flags: Tensor) -> Tensor:
        return tf.gather(_flat.totals(flags, self.numbers, tf.size(self._firsts)), self.numbers)

    def before(self, flags: Tensor) -> Tensor:
        return _flat.before_in_row(flags, self.numbers, tf.size(self._firsts))


def _begins_sentence(kinds: _Kinds, heads: Tensor, conventions: Conventions) -> Tensor:
    written = kinds.written
    trailing = kinds.closer | kinds.emoji | kinds.tag & matches(written, "(?s)</.*")
    dot = tf.equal(written, ".")
    shortened = "|".join([_rules.ABBREVIATION, *conventions.abbreviations.split()])
    suffix = previous(matches(written, f"[{_rules.APOSTROPHES}]")) & ~kinds.spaced
    ends = kinds.stop & ~(dot & ~kinds.spaced & previous(matches(written, shortened) & ~suffix))
    # "3. Mai" goes on, and so may "approx. five". "He is 25. She" and "1. Tom" do not.
    ordinal = dot & previous(matches(written, "[0-9]{1,2}") & ~heads)
    certain = dot & previous(kinds.known) & ~following(kinds.closer)
    wide = matches(written, f".*[{_rules.WIDE_STOPS}]")
    last = tf.gather(tf.stack([ends, ordinal, certain, wide]), _flat.last_before(~trailing), axis=1)
    ends, ordinal, certain, wide = tf.unstack(last)
    fresh = (certain | ~kinds.lowercase) & (kinds.usually_lowercase | ~ordinal)
    return ends & ~trailing & (wide | kinds.spaced & fresh)


def _read_case(
    kinds: _Kinds, segments: _Segments, on: Switches, conventions: Conventions
) -> tuple[Tensor, Tensor, Tensor]:
    """Each atom in the case that the model knows; whether it is a name; and among capitals."""
    written, word = kinds.written, kinds.word
    lowered, length = (
        tf.strings.lower(written, "utf-8"),
        tf.strings.length(written, unit="UTF8_CHAR"),
    )
    capital = word & tf.not_equal(lowered, written)
    shouted = capital & ~matches(written, r".*[^\P{Ll}ß].*")
    first = tf.equal(segments.before(kinds.letters | kinds.number | kinds.placeholder), 0)

    def none(flags: Tensor) -> Tensor:
        return tf.equal(segments.total(flags), 0)

    capitals = on["restore_case"] & none(kinds.letters & ~shouted) & ~none(word & (length > 1))
    small = kinds.letters & ~capital
    raised = segments.total(capital & ~first & kinds.usually_lowercase)
    title = none(small & (~word | (length > 3))) & (raised > tf.minimum(segments.total(small), 1))
    stressed = on["keep_names"] & shouted & (length > 3) & ~kinds.seen
    recase = on["restore_case"] & (capitals | title | stressed | (not conventions.capitalized))

    words = conventions.words.split()
    nouns_have_capitals = sum(x.islower() for x in words) < 0.4 * len(words)
    usual = tf.where(
        kinds.known, kinds.usual, _capitalize(lowered) if nouns_have_capitals else lowered
    )
    usual = tf.where(first & conventions.capitalized, _capitalize(usual), usual)
    opening = first | previous(matches(written, _rules.OPENER))
    name = on["keep_names"] & capital & ~tf.where(recase | opening, kinds.known, kinds.seen)
    return tf.where(recase & capital, usual, written), name, capitals


def _match_quotes(
    atoms: Tensor, rows: Tensor, row_count: Tensor, on: Switches, conventions: Conventions
) -> Tensor:
    quote, matched = matches(atoms, f"[{_rules.QUOTES}]"), atoms
    opens = tf.equal(_flat.before_in_row(quote, rows, row_count) % 2, 0)
    for which, usual in (
        (matches(atoms, f"[{_rules.APOSTROPHES}]"), conventions.apostrophes),
        (quote & opens, conventions.quotes[::2]),
        (quote & ~opens, conventions.quotes[1::2]),
    ):
        matched = tf.where(which & ~matches(atoms, f"[{usual}]"), usual[0], matched)
    return tf.where(on["match_quotes"], matched, atoms)
