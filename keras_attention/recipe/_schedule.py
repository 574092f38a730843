"""A learning rate that rises, and then falls to 0 as the training ends."""

from typing import Any

import keras
from keras import ops

from keras_attention._core import checks, defaults
from keras_attention._core.sublayers import serializable
from keras_attention._core.tensors import Tensor


@serializable
class LinearSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """`peak min(1, (t + 1) / warmup) (1 - t / total_steps)`, and 0 after the last step.

    Args:
        peak: The rate before it is scaled.
        total_steps: The epochs times the batches of one.
        warmup: The steps of the rise, which takes at most a tenth of all steps.
    """

    def __init__(self, peak: float, total_steps: int, warmup: int = defaults.WARMUP) -> None:
        self.peak = checks.positive("peak", peak)
        self.total_steps = checks.whole_number("total_steps", total_steps)
        self.warmup = checks.whole_number("warmup", warmup, 0)

    def __call__(self, step: Tensor) -> Tensor:
        step, total = ops.cast(step, "float32"), self.total_steps
        return self.peak * defaults.share_of_peak(ops, step, total, 1 - step / total, self.warmup)

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "total_steps": self.total_steps, "warmup": self.warmup}
