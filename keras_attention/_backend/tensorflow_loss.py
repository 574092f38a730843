"""The output projection and its cross-entropy as one step, with a gradient of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_attention._backend import strides
from keras_attention._core import hoisting
from keras_attention._core.tensors import Nest, Tensor

_SMALLEST_PROBABILITY = 1e-37


def with_ones(states: Tensor) -> Tensor:
    return tf.concat([states, tf.ones_like(states[:, :1])], axis=1)


def with_bias(table: Tensor, bias: Tensor, dtype: str) -> Tensor:
    """As a last column, neither the bias nor its gradient needs a pass over the logits."""
    return tf.concat([tf.cast(x, dtype) for x in (table, tf.expand_dims(bias, 1))], axis=1)


def projected_loss(
    states: Tensor, table: Tensor, labels: Tensor, spread: Tensor, consistency: float = 0.0
) -> Tensor:
    """The negative log-likelihood of `states @ tableᵀ`, with the smoothed loss's gradient.

    `spread` is the probability that smoothing gives to each piece. The gradient of the logits is
    `softmax - (1 - Σ spread) one_hot - spread`. Its last term is applied after the products, where
    the tensors are far smaller than the logits.

    With `consistency`, the two halves of the rows are two passes over the same tokens. The loss
    gains that times each row's KL divergence from its twin, which is held fixed.
    """
    places = tf.stack([tf.range(tf.size(labels)), labels], axis=1)
    smoothing, spread = tf.reduce_sum(spread), tf.cast(spread, states.dtype)
    # In float16, the probabilities of rare pieces would round to 0. A GPU has no 16-bit scatter.
    widens = states.dtype == tf.float16 or tf.config.get_visible_devices("GPU")
    wide = tf.float32 if widens else states.dtype

    @tf.custom_gradient
    def loss(states: Tensor, table: Tensor) -> tuple[Tensor, Callable]:
        probabilities = tf.nn.softmax(tf.cast(tf.matmul(states, table, transpose_b=True), wide))
        right = tf.cast(tf.gather_nd(probabilities, places), tf.float32)

        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
            errors, at_labels = probabilities, right
            if consistency:
                errors, at_labels = (_pushed_apart(x, consistency) for x in (errors, at_labels))
            # Depending on `right` lets the update reuse the memory of the probabilities.
            corrected = tf.cast(at_labels - (1 - smoothing), wide)
            errors = tf.tensor_scatter_nd_update(errors, places, corrected)
            errors, upstream = tf.cast(errors, states.dtype), tf.cast(upstream, states.dtype)
            scaled = states * upstream
            total = tf.matmul(tf.ones_like(scaled[None, :, 0]), scaled)  # summed in float32
            return (
                (tf.matmul(errors, table) - tf.matmul(spread[None], table)) * upstream,
                tf.matmul(errors, scaled, transpose_a=True) - spread[:, None] * total,
            )

        return -tf.reduce_sum(tf.math.log(right + _SMALLEST_PROBABILITY)), gradient

    return loss(states, table)


def _pushed_apart(both: Tensor, weight: float) -> Tensor:
    """`p + weight (p - twin)`."""
    first, second = tf.split(both, 2)
    gap = weight * (first - second)
    return tf.concat([first + gap, second - gap], axis=0)


def smoothed_loss(states: Tensor, table: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """`projected_loss` with even smoothing, whose value is that of the smoothed loss too."""
    count = table.shape[0]
    loss = projected_loss(states, table, labels, tf.fill([count], smoothing / count))
    if not smoothing:
        return loss
    states, table = (tf.stop_gradient(tf.cast(x, tf.float32)) for x in (states, table))
    leads = states * (tf.gather(table, labels) - tf.reduce_mean(table, axis=0))
    return loss + smoothing * tf.reduce_sum(leads)


def gradients(function: Callable[[], tuple[Tensor, Nest]], weights: Sequence[Any]) -> Nest:
    """Those of the first result of `function`, and its second result."""
    with tf.GradientTape() as tape, hoisting.handled_by(strides.multiply):
        loss, extras = function()
    return tape.gradient(loss, weights), extras


def is_plain_graph() -> bool:
    """Whether this is being traced for one device."""
    return tf.inside_function() and tf.distribute.get_strategy().num_replicas_in_sync == 1
