"""Operations on rows of unlike length that lie end to end in one tensor.

They cost fewer operations, and less time to trace, than `tf.RaggedTensor`'s.
"""

import tensorflow as tf

from keras_attention._core.tensors import Tensor


def matches(texts: Tensor, pattern: str) -> Tensor:
    return tf.strings.regex_full_match(texts, pattern)


def count(flags: Tensor, axis: int = -1, **options: bool) -> Tensor:
    """How many are true so far."""
    return tf.cumsum(tf.cast(flags, tf.int32), axis, **options)


def indices(flags: Tensor) -> Tensor:
    return tf.cast(tf.reshape(tf.where(flags), [-1]), tf.int32)


def totals(values: Tensor, rows: Tensor, row_count: Tensor) -> Tensor:
    return tf.math.unsorted_segment_sum(tf.cast(values, tf.int32), rows, row_count)


def before_in_row(values: Tensor, rows: Tensor, row_count: Tensor) -> Tensor:
    """The sum of the earlier values of each one's row. `rows` ascends."""
    starts = tf.cumsum(totals(values, rows, row_count), exclusive=True)
    return count(values, 0, exclusive=True) - tf.gather(starts, rows)


def last_before(flags: Tensor) -> Tensor:
    """For each position, the nearest earlier one that is true, or 0."""
    return tf.gather(tf.concat([[0], indices(flags)], 0), count(flags, exclusive=True))


def previous(values: Tensor) -> Tensor:
    """Each one's neighbour on the last axis. The first has a zero, false or empty one."""
    return tf.concat([tf.zeros_like(values[..., :1]), values[..., :-1]], -1)


def following(values: Tensor) -> Tensor:
    return tf.concat([values[..., 1:], tf.zeros_like(values[..., :1])], -1)


def to_valid_utf8(texts: Tensor) -> Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
