"""Cross-entropy with label smoothing, summed over the real tokens of a batch."""

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_attention._backend.tensorflow_loss import projected_loss, with_bias, with_ones
from keras_attention._core import reserved
from keras_attention._core.tensors import Tensor
from keras_attention.models import Seq2Seq
from keras_attention.models._copying import LEAST_PROBABILITY, mean_of_heads
from keras_attention.models._decoding import teacher_force
from keras_attention.models._reinforce import needs_reward
from keras_attention.translation._tokens import previous_ids


def starting_bias(counts: np.ndarray, trained: np.ndarray | None = None) -> np.ndarray:
    """The output bias for a corpus whose targets hold each piece `counts` times.

    A piece starts at its log-frequency, which Adam would take thousands of updates to reach, or
    at what it was `trained` to. One that no target holds is ruled out, so the loss can skip it.
    """
    logs = np.log(np.maximum(counts, 1) / counts.sum())
    fresh = np.where(counts > 0, logs - logs[counts > 0].mean(), reserved.UNUSED_BIAS)
    return fresh if trained is None else np.where(trained > reserved.UNUSED_BIAS, trained, fresh)


def possible_pieces(model: Seq2Seq) -> np.ndarray:
    """The ids that `starting_bias` has not ruled out."""
    if model.output_layer is not None or (model.copy and _needs_own_logits(model)):
        return np.arange(model.projection.vocab_size, dtype=np.int32)
    return np.flatnonzero(model.projection.bias.numpy() > reserved.UNUSED_BIAS).astype(np.int32)


def batch_loss(
    model: Seq2Seq,
    batches: Sequence[tuple[Tensor, Tensor]],
    pieces: Tensor,
    smoothing: float,
    training: bool,
    weights: Tensor | None = None,
    consistency: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """A number that has the gradient of the loss, and the plain negative log-likelihood.

    Both are summed over `batches` of sources and labels, which can run side by side. The softmax
    is over `pieces` alone: ascending ids, which must include every label. With `weights`, each
    counts as so many pieces. With `consistency`, both are the mean of two passes.
    """
    weights = tf.ones_like(pieces, tf.float32) if weights is None else weights
    spread = smoothing * weights / tf.reduce_sum(weights)
    plain = model.output_layer is not None or (training and _needs_own_logits(model))
    table = None if plain else _table(model, pieces, weights)

    def losses(sources: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if consistency:
            sources, labels = (tf.tile(x, [2, 1]) for x in (sources, labels))
        steps, previous = tf.where(tf.not_equal(labels, reserved.PADDING)), previous_ids(labels)
        ids = tf.gather_nd(labels, steps)
        labels = tf.searchsorted(pieces, ids)
        if table is None:
            logits = tf.gather_nd(model([sources, previous], training=training), steps)
            logits = tf.gather(logits, pieces, axis=1) + tf.math.log(weights)
            loss, nll = _plain_loss(logits, labels, spread * (not model.copy))  # see `_mixed_loss`
        elif model.copier is not None:
            forced = teacher_force(model, sources, previous, training, return_attention_scores=True)
            states, attention = forced[0], mean_of_heads(tf.nest.flatten(forced[1])[0], 3)
            states, attention = (tf.gather_nd(x, steps) for x in (states, attention))
            generated, copied = model.copier.shares(states, attention)
            copied *= tf.cast(tf.equal(tf.gather(sources, steps[:, 0]), ids[:, None]), tf.float32)
            logits = tf.cast(tf.matmul(with_ones(states), table, transpose_b=True), tf.float32)
            loss, nll = _mixed_loss(
                logits, labels, spread, generated[:, 0], tf.reduce_sum(copied, 1)
            )
        else:
            states = tf.gather_nd(teacher_force(model, sources, previous, training), steps)
            loss = nll = projected_loss(with_ones(states), table, labels, spread, consistency)
        if training and model.losses:  # as in `fit`, they are added to the mean over the tokens
            extra = tf.add_n([tf.cast(x, tf.float32) for x in model.losses])
            loss += extra * tf.cast(tf.size(labels), tf.float32)
        return (loss / 2, nll / 2) if consistency else (loss, nll)

    loss, nll = map(tf.add_n, zip(*itertools.starmap(losses, batches), strict=True))
    return loss, nll


def allows_consistency(model: Seq2Seq) -> bool:
    return not (model.output_layer or model.copy or _needs_own_logits(model))


def _needs_own_logits(model: Seq2Seq) -> bool:
    """Whether training must run the model's own `call`, for its reward or its samples."""
    return model.sampler is not None or needs_reward(model.decoder)


def _table(model: Seq2Seq, pieces: Tensor, weights: Tensor) -> Tensor:
    bias = tf.gather(model.projection.bias, pieces) + tf.math.log(weights)
    return with_bias(tf.gather(model.projection.table(), pieces), bias, model.decoder.compute_dtype)


def _plain_loss(logits: Tensor, labels: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
    logs = tf.nn.log_softmax(logits)
    nll = -tf.reduce_sum(tf.gather(logs, labels, batch_dims=1))
    return (1 - tf.reduce_sum(spread)) * nll - tf.reduce_sum(logs * spread), nll


def _mixed_loss(
    logits: Tensor, labels: Tensor, spread: Tensor, generated: Tensor, copied: Tensor
) -> tuple[Tensor, Tensor]:
    """`_plain_loss`, where each label is also `copied` with some probability.

    Only the vocabulary's softmax is smoothed: smoothing the mixture would teach it not to copy.
    """
    logs = tf.nn.log_softmax(logits)
    mixed = generated * tf.exp(tf.gather(logs, labels, batch_dims=1)) + copied
    nll = -tf.reduce_sum(tf.math.log(mixed + LEAST_PROBABILITY))
    return (1 - tf.reduce_sum(spread)) * nll - tf.reduce_sum(logs * spread), nll
