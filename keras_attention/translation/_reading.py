"""From texts to the segments that a model translates, as tokens with the marks between them."""

from typing import NamedTuple

import keras
import tensorflow as tf

from keras_attention._core import reserved
from keras_attention._core.tensors import Tensor
from keras_attention.text import _rules
from keras_attention.text._conventions import Conventions
from keras_attention.text._spelling import BYTE, SPACE
from keras_attention.translation import _flat, _tokens
from keras_attention.translation._atoms import Atoms, Switches, clean, find_atoms
from keras_attention.translation._flat import matches


class Items(NamedTuple):
    """Tokens and marks, in the order of the text."""

    ids: Tensor
    """Padding at a mark."""
    pieces: Tensor
    """A token as the model reads it."""
    gaps: Tensor
    written: Tensor
    """As the user wrote it, after the blanks in `gaps`."""
    is_mark: Tensor
    is_slot: Tensor
    is_tag: Tensor


class Segments(NamedTuple):
    """Each text has at least one. `gaps`, `runs_on` and the next two are its first atom's."""

    rows: Tensor
    gaps: Tensor
    runs_on: Tensor
    in_capitals: Tensor
    is_lone_word: Tensor
    starts: Tensor
    """Among the items."""
    sizes: Tensor


class Source(NamedTuple):
    items: Items
    segments: Segments
    tails: Tensor
    """The blanks that close each text."""
    truncated: Tensor

    def group(self, numbers: Tensor) -> tuple[Items, Segments]:
        """Some segments, with their items in padded rows."""
        segments = Segments(*(tf.gather(x, numbers) for x in self.segments))
        columns = tf.range(tf.maximum(tf.reduce_max(segments.sizes), 1))
        places = tf.where(columns < segments.sizes[:, None], segments.starts[:, None] + columns, 0)
        return Items(*(tf.gather(x, places) for x in self.items)), segments


def read(
    tokenizer: keras.Layer, texts: Tensor, max_length: int, on: Switches, conventions: Conventions
) -> Source:
    """Each text is cut after `max_length` items. The first item of all is a blank, for padding."""
    batch, most = tf.size(texts), min(max_length, tf.int32.max)
    atoms = find_atoms(clean(texts, on), most, on, conventions)
    firsts, marks = _flat.indices(atoms.starts), _flat.indices(atoms.is_mark)
    tokens, owners = _tokenize(tokenizer, atoms, tf.size(firsts))

    gaps, written, is_tag = (tf.gather(x, marks) for x in (atoms.gaps, atoms.written, atoms.is_tag))
    yes = tf.ones_like(is_tag)
    marked = Items(tf.zeros_like(marks), written, gaps, written, yes, ~yes, is_tag)
    order = tf.argsort(owners := tf.concat([owners, marks], 0), stable=True)
    rows = tf.gather(atoms.rows, tf.gather(owners, order))
    fits = _flat.before_in_row(tf.ones_like(rows), rows, batch) < most
    order = tf.gather(order, _flat.indices(fits))
    truncated = _flat.totals(~fits, rows, batch) > 0

    def merged(*parts: Tensor) -> Tensor:
        return tf.concat([tf.zeros(1, parts[0].dtype), tf.gather(tf.concat(parts, 0), order)], 0)

    items = Items(*map(merged, tokens, marked))
    numbers = tf.gather(atoms.segments, tf.gather(owners, order))
    sizes = _flat.totals(tf.ones_like(numbers), numbers, tf.size(firsts))
    starts = tf.cumsum(sizes, exclusive=True) + 1
    own = (atoms.rows, atoms.gaps, atoms.runs_on, atoms.in_capitals, atoms.is_lone_word)
    segments = Segments._make([*(tf.gather(x, firsts) for x in own), starts, sizes])
    # Past a cut, or in a blank text, no spacing is left to keep.
    segments = segments._replace(gaps=tf.where(sizes > 0, segments.gaps, ""))
    closing = tf.where(tf.equal(atoms.written, "") & ~atoms.starts, atoms.gaps, "")
    tails = tf.strings.unsorted_segment_join(closing, atoms.rows, batch)
    return Source(items, segments, tf.where(truncated, "", tails), truncated)


def _tokenize(tokenizer: keras.Layer, atoms: Atoms, segment_count: Tensor) -> tuple[Items, Tensor]:
    """The tokens of all segments, and the atom in which each begins."""
    parts = tf.where(atoms.spaced, " ", "") + atoms.read
    texts = tf.strings.unsorted_segment_join(parts, atoms.segments, segment_count)
    ids, pieces, segments = _tokens.split(tokenizer, texts)
    is_byte = matches(pieces, BYTE) & (ids > reserved.UNKNOWN)
    bare = tf.strings.regex_replace(pieces, f"^{SPACE}", "")

    # Tokens and atoms hold the same bytes, blanks aside.
    sizes = tf.where(is_byte, 1, tf.strings.length(bare))
    atom_sizes = tf.strings.length(tf.strings.regex_replace(atoms.read, f"[{_rules.BLANKS}]", ""))
    ends, room = tf.cumsum(atom_sizes), _flat.totals(atom_sizes, atoms.segments, segment_count)
    offsets = _flat.before_in_row(sizes, segments, segment_count)
    offsets = tf.minimum(offsets, tf.gather(room - 1, segments))
    offsets += tf.gather(tf.cumsum(room, exclusive=True), segments)
    owners = tf.searchsorted(ends, offsets, "right")

    def owner(values: Tensor) -> Tensor:
        return tf.gather(values, owners)

    changed = tf.not_equal(atoms.read, atoms.written)
    original, size = owner(tf.where(changed, atoms.written, "")), owner(atom_sizes)
    within = offsets - owner(ends) + size
    alike = tf.equal(tf.strings.length(original), size)
    whole = tf.where(tf.equal(within, 0) & (sizes > 0), original, "")
    part = tf.where(alike, tf.strings.substr(original, tf.where(alike, within, 0), sizes), whole)
    overhang = tf.strings.substr(bare, tf.minimum(size - within, sizes), sizes)
    is_slot = owner(atoms.is_slot) & is_byte
    respelled = owner(changed) & (is_slot | ~is_byte)
    spelled = _flat.to_valid_utf8(part + tf.where(is_byte, "", overhang))
    written = tf.where(respelled, spelled, bare)

    # A token's space is the tokenizer's own at a segment's start, and may be that of a mark.
    begins = tf.not_equal(owners + 1, _flat.previous(owners + 1))
    own_gap = begins & owner(atoms.starts | _flat.previous(atoms.is_mark))
    gaps = tf.where(own_gap, owner(atoms.gaps), tf.where(tf.equal(bare, pieces), "", " "))
    no = tf.zeros_like(is_slot)
    return Items(ids, pieces, gaps, written, no, is_slot, no), owners
