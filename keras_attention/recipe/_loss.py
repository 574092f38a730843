"""Cross-entropy with label smoothing, and the consistency of two passes."""

from typing import Any

import keras
from keras import ops

from keras_attention._core import checks, defaults
from keras_attention._core.sublayers import serializable
from keras_attention._core.tensors import MINUS_INFINITY, Tensor


def smoothed(nll: Tensor, log_probabilities: Tensor, spread: Tensor) -> Tensor:
    """The cross-entropy once each class is given the probability `spread`, taken from the label."""
    total = ops.sum(spread, axis=-1)
    return (1 - total) * nll - ops.sum(spread * log_probabilities, axis=-1)


@serializable
class SmoothedCrossentropy(keras.losses.Loss):
    """`-(1 - ε) log p_y - ε mean_v log p_v` (Szegedy et al. 2016, section 7).

    The labels are ids, `(batch, target)`, and the predictions are logits with one more axis.
    The mean leaves out a logit of minus infinity, and so the ids that a `Seq2Seq` has ruled out.
    Keras's sparse cross-entropy has no smoothing, and its dense one needs one-hot labels.

    Args:
        label_smoothing: `ε`.
    """

    def __init__(self, label_smoothing: float = defaults.LABEL_SMOOTHING, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.label_smoothing = checks.rate("label_smoothing", label_smoothing)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        possible = ops.not_equal(y_pred, MINUS_INFINITY)
        logs = ops.where(possible, ops.log_softmax(y_pred, axis=-1), 0.0)
        labels = ops.reshape(ops.cast(y_true, "int32"), (*ops.shape(y_pred)[:-1], 1))
        nll = -ops.squeeze(ops.take_along_axis(logs, labels, axis=-1), -1)
        shares = ops.cast(possible, logs.dtype)
        spread = shares * (self.label_smoothing / ops.sum(shares, axis=-1, keepdims=True))
        return smoothed(nll, logs, spread)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "label_smoothing": self.label_smoothing}


class Divergence(keras.losses.Loss):
    """`(KL(p ‖ q) + KL(q ‖ p)) / 2` from two passes' logits (after R-Drop; Liang et al. 2021).

    Each term holds its first side fixed. As a Keras loss, it gets the masks, weights and devices.
    """

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        gap = ops.stop_gradient(ops.softmax(y_true, axis=-1) - ops.softmax(y_pred, axis=-1))
        return ops.sum(gap * (y_true - y_pred), axis=-1) / 2
