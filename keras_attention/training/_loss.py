"""Cross-entropy with label smoothing, summed over the real tokens of a batch."""

from collections.abc import Callable

import tensorflow as tf

from keras_attention import _ids
from keras_attention._tensors import Tensor
from keras_attention.layers._report import needs_reward
from keras_attention.models import Seq2Seq
from keras_attention.translation import _previous_ids

_SMALLEST_PROBABILITY = 1e-37


def batch_loss(
    model: Seq2Seq, sources: Tensor, labels: Tensor, smoothing: float, training: bool
) -> tuple[Tensor, Tensor]:
    """What training lowers, and the plain negative log-likelihood."""
    real, previous = tf.not_equal(labels, _ids.PADDING), _previous_ids(labels)
    labels = tf.boolean_mask(labels, real)
    if training and needs_reward(model.decoder.attention):  # the reward comes from the logits
        logits = tf.boolean_mask(model([sources, previous], training=True), real)
        logs = tf.nn.log_softmax(logits)
        surprise = -tf.reduce_sum(tf.gather(logs, labels, batch_dims=1))
        loss = (1 - smoothing) * surprise - smoothing * tf.reduce_sum(tf.reduce_mean(logs, axis=1))
        return loss + tf.add_n(model.losses) * tf.cast(tf.size(labels), tf.float32), surprise
    states = tf.gather_nd(model._decode(sources, previous, training), tf.where(real))
    table, bias = model.projection.table(), tf.convert_to_tensor(model.projection.bias)
    return _projected_loss(states, table, bias, labels, smoothing)


def _projected_loss(
    states: Tensor, table: Tensor, bias: Tensor, labels: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The loss of the logits `states @ tableᵀ + bias`, which are passed over only once.

    The gradient of the logits is the softmax less the smoothed labels. The labels' part is linear,
    so it is taken from a few rows and the mean of the table instead.
    """

    @tf.custom_gradient
    def likelihood(states: Tensor, table: Tensor, bias: Tensor) -> tuple[Tensor, Callable]:
        """Has the value of the negative log-likelihood, and the softmax's part of its gradient."""
        narrow_table = tf.cast(table, states.dtype)
        logits = tf.cast(tf.matmul(states, narrow_table, transpose_b=True), tf.float32)
        probabilities = tf.nn.softmax(tf.nn.bias_add(logits, bias))

        def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
            narrow = tf.cast(probabilities, states.dtype)
            of_table = tf.matmul(narrow, states, transpose_a=True)
            return (
                tf.matmul(narrow, narrow_table) * tf.cast(upstream, states.dtype),
                tf.cast(of_table, tf.float32) * upstream,
                tf.reduce_sum(probabilities, axis=0) * upstream,
            )

        right = tf.gather(probabilities, labels, batch_dims=1)
        return -tf.reduce_sum(tf.math.log(right + _SMALLEST_PROBABILITY)), gradient

    surprise = likelihood(states, table, bias)
    states = tf.cast(states, tf.float32)
    right = tf.reduce_sum(states * tf.gather(table, labels)) + tf.reduce_sum(
        tf.gather(bias, labels)
    )
    mean = tf.tensordot(tf.reduce_sum(states, axis=0), tf.reduce_mean(table, axis=0), 1)
    mean += tf.reduce_mean(bias) * tf.cast(tf.size(labels), tf.float32)
    loss = surprise + tf.stop_gradient(right) - (1 - smoothing) * right - smoothing * mean
    return loss, tf.stop_gradient(surprise)
