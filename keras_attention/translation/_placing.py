"""Where the marks of a source belong in its translation, by the attention.

A cut is a place between two target tokens: cut `c` lies before token `c`. Each row is one
hypothesis, with its segment's items.
"""

import tensorflow as tf

from keras_attention._core.tensors import Tensor
from keras_attention.text import _rules
from keras_attention.translation import _flat
from keras_attention.translation._flat import matches
from keras_attention.translation._reading import Items

_INSIDE = 0.4  # of its attention on an element's words, which puts a token inside it
_NEVER = -1e9
RANKS = 4
"""At one cut, closing tags come first, then other marks, then opening tags, then the token."""


def nesting_of(items: Items) -> Tensor:
    """1 at an opening tag, -1 at a closing one, and otherwise 0."""
    nests = items.is_tag & ~matches(items.written, _rules.LONE_TAG)
    return tf.where(nests, tf.where(matches(items.written, "(?s)</.*"), -1, 1), 0)


def place(items: Items, weights: Tensor, allowed: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """For each item, `RANKS * cut + rank`; and whether it is a tag that goes with its words.

    An element goes around the run of target words that attend to its own. If that would cross or
    reparent two elements, every mark keeps its order, at the cut that best divides the attention.

    Args:
        items: `(rows, items)`.
        weights: `(rows, target, items)`, and 0 at tokens that are not written.
        allowed: `(rows, target + 1)`: the cuts that split no word.
        ends: `(rows, 1)`: the last cut.
    """
    is_token, nesting = items.ids > 0, nesting_of(items)
    earlier = _flat.count(is_token, exclusive=True)
    leading, trailing = tf.equal(earlier, 0), tf.equal(_flat.count(is_token, reverse=True), 0)
    before, total = tf.cumsum(weights, 2, exclusive=True), tf.reduce_sum(weights, 2, keepdims=True)
    bans = tf.where(allowed, 0.0, _NEVER)[..., None]

    def sums(gains: Tensor) -> Tensor:
        return tf.cumsum(tf.pad(gains, [[0, 0], [1, 0], [0, 0]]), 1)

    cuts = tf.argmax(sums(before - total / 2) + bans, 1, tf.int32)
    cuts = tf.where(leading, 0, tf.where(trailing, ends, cuts))

    partners = _partners(items, nesting)
    at_edge = leading | trailing
    paired = tf.not_equal(tf.gather(earlier, partners, batch_dims=1), earlier)
    paired &= ~(at_edge & tf.gather(at_edge, partners, batch_dims=1))
    inside = tf.abs(tf.gather(before, partners, axis=2, batch_dims=1) - before)
    past_peak = tf.range(tf.shape(allowed)[1])[:, None] > tf.argmax(inside, 1, tf.int32)[:, None]
    gains, closes = sums(inside - _INSIDE * total), nesting < 0
    gains = tf.where(closes[:, None], gains, -gains) + bans
    around = tf.argmax(tf.where(tf.equal(past_peak, closes[:, None]), gains, _NEVER), 1, tf.int32)

    keys = tf.where(paired, RANKS * around + 1 + nesting, RANKS * cuts + 1)
    order = tf.argsort(keys, stable=True)
    depths = tf.cumsum(tf.gather(nesting, order, batch_dims=1), 1)
    moved = tf.not_equal(depths, tf.gather(tf.cumsum(nesting, 1), order, batch_dims=1))
    sound = ~tf.reduce_any(moved & tf.gather(items.is_tag, order, batch_dims=1), 1, keepdims=True)
    follows = tf.not_equal(nesting, 0) & (paired & sound | ~at_edge)
    return tf.where(sound, keys, RANKS * cuts + 1), follows


def _partners(items: Items, nesting: Tensor) -> Tensor:
    """The other tag of each element that holds none of its own name. Others have themselves."""
    names = tf.strings.regex_replace(
        tf.where(items.is_tag, items.written, ""), _rules.TAG_NAME, r"\1"
    )
    hashes = tf.cast(tf.strings.to_hash_bucket_fast(names, 2**30), tf.int32)
    hashes = tf.where(tf.equal(nesting, 0), -1, hashes)
    order = tf.argsort(hashes, stable=True)
    hashes, nesting = (tf.gather(x, order, batch_dims=1) for x in (hashes, nesting))
    opens = tf.equal(hashes, _flat.following(hashes)) & (nesting > _flat.following(nesting) + 1)
    closes = _flat.previous(opens)
    others = tf.where(opens, _flat.following(order), tf.where(closes, _flat.previous(order), order))
    return tf.gather(others, tf.argsort(order), batch_dims=1)
