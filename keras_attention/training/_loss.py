"""Cross-entropy with label smoothing, summed over the real tokens of a batch."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_attention import _ids
from keras_attention._tensors import Tensor
from keras_attention.layers._report import needs_reward
from keras_attention.models import Seq2Seq
from keras_attention.translation import _previous_ids

_SMALLEST_PROBABILITY = 1e-37
_UNUSED_BIAS = -25.0


def starting_bias(counts: np.ndarray, trained: np.ndarray | None = None) -> np.ndarray:
    """The output bias for a corpus whose targets hold each piece `counts` times.

    A piece starts at its log-frequency, which Adam would take thousands of updates to reach, or
    at what it was `trained` to. One that no target holds is ruled out, so the loss can skip it.
    """
    logs = np.log(np.maximum(counts, 1) / counts.sum())
    fresh = np.where(counts > 0, logs - logs[counts > 0].mean(), _UNUSED_BIAS)
    return fresh if trained is None else np.where(trained > _UNUSED_BIAS, trained, fresh)


def possible_pieces(model: Seq2Seq) -> np.ndarray:
    """The ids that `starting_bias` has not ruled out."""
    return np.flatnonzero(model.projection.bias.numpy() > _UNUSED_BIAS).astype(np.int32)


def batch_loss(
    model: Seq2Seq,
    sources: Tensor,
    labels: Tensor,
    pieces: np.ndarray,
    smoothing: float,
    training: bool,
) -> tuple[Tensor, Tensor]:
    """A number that has the gradient of the loss, and the plain negative log-likelihood.

    The softmax is over `pieces` alone: ascending ids, which must include every label.
    """
    steps, previous = tf.where(tf.not_equal(labels, _ids.PADDING)), _previous_ids(labels)
    labels = tf.searchsorted(pieces, tf.gather_nd(labels, steps))
    if training and needs_reward(model.decoder.attention):  # the reward comes from the logits
        logits = tf.gather_nd(model([sources, previous], training=True), steps)
        logs = tf.nn.log_softmax(tf.gather(logits, pieces, axis=1))
        surprise = -tf.reduce_sum(tf.gather(logs, labels, batch_dims=1))
        loss = (1 - smoothing) * surprise - smoothing * tf.reduce_sum(tf.reduce_mean(logs, axis=1))
        return loss + tf.add_n(model.losses) * tf.cast(tf.size(labels), tf.float32), surprise
    states = tf.gather_nd(model._decode(sources, previous, training), steps)
    table, bias = (tf.gather(x, pieces) for x in (model.projection.table(), model.projection.bias))
    surprise = _projected_loss(states, table, bias, labels, smoothing)
    return surprise, surprise


def _projected_loss(
    states: Tensor, table: Tensor, bias: Tensor, labels: Tensor, smoothing: float
) -> Tensor:
    """The negative log-likelihood of `states @ tableᵀ + bias`, with the smoothed loss's gradient.

    The gradient of the logits is `softmax - (1 - smoothing) one_hot - smoothing / pieces`. Its last
    term is applied after the products, where the tensors are far smaller than the logits.
    """
    places = tf.stack([tf.range(tf.size(labels)), labels], axis=1)
    spread = smoothing / table.shape[0]

    @tf.custom_gradient
    def loss(states: Tensor, table: Tensor, bias: Tensor) -> tuple[Tensor, Callable]:
        narrow_table = tf.cast(table, states.dtype)
        logits = tf.cast(tf.matmul(states, narrow_table, transpose_b=True), tf.float32)
        probabilities = tf.nn.softmax(tf.nn.bias_add(logits, bias))
        right = tf.gather_nd(probabilities, places)

        def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
            # Depending on `right` lets the update reuse the memory of the probabilities.
            errors = tf.tensor_scatter_nd_update(probabilities, places, right - (1 - smoothing))
            narrow = tf.cast(errors, states.dtype)
            scaled = tf.cast(states, tf.float32) * upstream
            of_states = tf.cast(tf.matmul(narrow, narrow_table), tf.float32)
            of_table = tf.matmul(narrow, tf.cast(scaled, states.dtype), transpose_a=True)
            of_bias = tf.matmul(tf.ones_like(right)[None], errors)[0]
            return (
                tf.cast((of_states - spread * tf.reduce_sum(table, 0)) * upstream, states.dtype),
                tf.cast(of_table, tf.float32) - spread * tf.reduce_sum(scaled, 0),
                (of_bias - spread * tf.cast(tf.size(right), tf.float32)) * upstream,
            )

        return -tf.reduce_sum(tf.math.log(right + _SMALLEST_PROBABILITY)), gradient

    return loss(states, table, bias)
