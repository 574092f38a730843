"""The bounds on the work and the reply of one call. A single row is always answered."""

import re

import tensorflow as tf

from keras_attention._core.tensors import Tensor

MOST_BYTES = 2**21
MOST_TOKENS = 2**17
MOST_WEIGHTS = 2**24
REFUSAL = re.compile(r"One call may have at most \d[^\]]*")


def checked(values: Tensor, rows: Tensor, amount: Tensor, most: int, what: str) -> Tensor:
    """`values`, unless a call of several `rows` has more than `most` of something."""
    message = f"One call may have at most {most:,} {what}. Send fewer rows at a time."
    fits = (tf.cast(amount, tf.int64) <= most) | (rows <= 1)
    with tf.control_dependencies([tf.raw_ops.Assert(condition=fits, data=[message])]):
        return tf.identity(values)


def within_reply(values: Tensor, rows: Tensor, *others: Tensor) -> Tensor:
    """`values`, unless alignments of the shape `(rows, *others)` would be too large."""
    weights = tf.reduce_prod(tf.cast(tf.stack([rows, *others]), tf.int64))
    return checked(values, rows, weights, MOST_WEIGHTS, "alignment weights, with their padding")
