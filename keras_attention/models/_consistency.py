"""The consistency loss between two dropout passes (R-Drop; Liang et al. 2021)."""

import keras
from keras import ops

from keras_attention._core.tensors import Tensor


class Divergence(keras.losses.Loss):
    """`KL(p_twin ‖ p)` from logits. As a Keras loss, it gets the masks, weights and devices."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        twin, own = (ops.log_softmax(x, axis=-1) for x in (ops.stop_gradient(y_true), y_pred))
        return ops.sum(ops.exp(twin) * (twin - own), axis=-1)


def mean_divergence(first: Tensor, second: Tensor, sample_weight: Tensor | None) -> Tensor:
    """Of each pass from the other, which is held fixed."""
    divergence = Divergence(dtype="float32")
    return (divergence(first, second, sample_weight) + divergence(second, first, sample_weight)) / 2
