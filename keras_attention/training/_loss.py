"""Cross-entropy with label smoothing, summed over the real tokens of a batch."""

import itertools
from collections.abc import Callable, Sequence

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
    batches: Sequence[tuple[Tensor, Tensor]],
    pieces: Tensor,
    smoothing: float,
    training: bool,
    weights: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """A number that has the gradient of the loss, and the plain negative log-likelihood.

    Both are summed over `batches` of sources and labels, which can run side by side. The softmax
    is over `pieces` alone: ascending ids, which must include every label. With `weights`, each
    counts as so many pieces.
    """
    weights = tf.ones_like(pieces, tf.float32) if weights is None else weights
    spread = smoothing * weights / tf.reduce_sum(weights)
    # With the bias as a last column, the logits need no pass of their own for it or its gradient.
    bias = tf.gather(model.projection.bias, pieces) + tf.math.log(weights)
    parts = (tf.gather(model.projection.table(), pieces), tf.expand_dims(bias, 1))
    table = tf.concat([tf.cast(x, model.decoder.compute_dtype) for x in parts], axis=1)

    def losses(sources: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        steps, previous = tf.where(tf.not_equal(labels, _ids.PADDING)), _previous_ids(labels)
        labels = tf.searchsorted(pieces, tf.gather_nd(labels, steps))
        if training and needs_reward(model.decoder.attention):  # the reward comes from the logits
            logits = tf.gather_nd(model([sources, previous], training=True), steps)
            logits = tf.gather(logits, pieces, axis=1) + tf.math.log(weights)
            loss, surprise = _plain_loss(logits, labels, spread)
            return loss + tf.add_n(model.losses) * tf.cast(tf.size(labels), tf.float32), surprise
        states = tf.gather_nd(model._decode(sources, previous, training), steps)
        states = tf.concat([states, tf.ones_like(states[:, :1])], axis=1)
        surprise = _projected_loss(states, table, labels, spread)
        return surprise, surprise

    loss, surprise = map(tf.add_n, zip(*itertools.starmap(losses, batches), strict=True))
    return loss, surprise


def _plain_loss(logits: Tensor, labels: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
    logs = tf.nn.log_softmax(logits)
    surprise = -tf.reduce_sum(tf.gather(logs, labels, batch_dims=1))
    return (1 - tf.reduce_sum(spread)) * surprise - tf.reduce_sum(logs * spread), surprise


def _projected_loss(states: Tensor, table: Tensor, labels: Tensor, spread: Tensor) -> Tensor:
    """The negative log-likelihood of `states @ tableᵀ`, with the smoothed loss's gradient.

    `spread` is the probability that smoothing gives to each piece. The gradient of the logits is
    `softmax - (1 - Σ spread) one_hot - spread`. Its last term is applied after the products, where
    the tensors are far smaller than the logits.
    """
    places = tf.stack([tf.range(tf.size(labels)), labels], axis=1)
    smoothing, spread = tf.reduce_sum(spread), tf.cast(spread, states.dtype)
    # In float16, the probabilities of rare pieces would round to 0.
    wide = tf.float32 if states.dtype == tf.float16 else states.dtype

    @tf.custom_gradient
    def loss(states: Tensor, table: Tensor) -> tuple[Tensor, Callable]:
        probabilities = tf.nn.softmax(tf.cast(tf.matmul(states, table, transpose_b=True), wide))
        right = tf.cast(tf.gather_nd(probabilities, places), tf.float32)

        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
            # Depending on `right` lets the update reuse the memory of the probabilities.
            corrected = tf.cast(right - (1 - smoothing), wide)
            errors = tf.tensor_scatter_nd_update(probabilities, places, corrected)
            errors, upstream = tf.cast(errors, states.dtype), tf.cast(upstream, states.dtype)
            scaled = states * upstream
            total = tf.matmul(tf.ones_like(scaled[None, :, 0]), scaled)  # summed in float32
            return (
                (tf.matmul(errors, table) - tf.matmul(spread[None], table)) * upstream,
                tf.matmul(errors, scaled, transpose_a=True) - spread[:, None] * total,
            )

        return -tf.reduce_sum(tf.math.log(right + _SMALLEST_PROBABILITY)), gradient

    return loss(states, table)
