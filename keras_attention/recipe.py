"""The loss and the learning rate of `train`, as Keras objects for `compile`.

```python
batches = tokenizer.dataset(sources, targets)
rate = recipe.LinearSchedule(0.003, total_steps=5 * len(batches))
optimizer = keras.optimizers.Adam(rate, beta_2=0.98, global_clipnorm=1.0)
model.compile(optimizer, recipe.SmoothedCrossentropy())
model.fit(batches, epochs=5)
```
"""

from typing import Any

import keras
from keras import ops

from keras_attention._core import checks
from keras_attention._core.sublayers import serializable
from keras_attention._core.tensors import Tensor

__all__ = ["LinearSchedule", "SmoothedCrossentropy"]

_LONGEST_WARMUP = 0.1  # of the steps


@serializable
class SmoothedCrossentropy(keras.losses.Loss):
    """`-(1 - ε) log p_y - ε mean_v log p_v` (Szegedy et al. 2016, section 7).

    The labels are ids, `(batch, target)`, and the predictions are logits with one more axis.
    Keras's sparse cross-entropy has no smoothing, and its dense one needs one-hot labels.

    Args:
        label_smoothing: `ε`.
    """

    def __init__(self, label_smoothing: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.label_smoothing = checks.rate("label_smoothing", label_smoothing)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        nll = ops.sparse_categorical_crossentropy(y_true, y_pred, from_logits=True)
        uniform = ops.logsumexp(y_pred, axis=-1) - ops.mean(y_pred, axis=-1)
        return (1 - self.label_smoothing) * nll + self.label_smoothing * uniform

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "label_smoothing": self.label_smoothing}


@serializable
class LinearSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """`peak min(1, (t + 1) / warmup) (1 - t / total_steps)`, and 0 after the last step.

    Args:
        peak: The rate before it is scaled.
        total_steps: The epochs times the batches of one.
        warmup: The steps of the rise, which takes at most a tenth of all steps.
    """

    def __init__(self, peak: float, total_steps: int, warmup: int = 200) -> None:
        self.peak = checks.positive("peak", peak)
        self.total_steps = checks.whole_number("total_steps", total_steps)
        self.warmup = checks.whole_number("warmup", warmup, 0)

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        rise = max(min(self.warmup, _LONGEST_WARMUP * self.total_steps), 1)
        left = ops.maximum(1 - step / self.total_steps, 0.0)
        return self.peak * ops.minimum((step + 1) / rise, 1.0) * left

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "total_steps": self.total_steps, "warmup": self.warmup}
