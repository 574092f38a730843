"""When a decoder in training reads its own prediction (Bengio et al. 2015, section 2.4)."""

from typing import Any, TypeAlias

import keras
from keras import ops
from keras.optimizers.schedules import LearningRateSchedule

from keras_attention._core import checks
from keras_attention._core.tensors import Tensor

Share: TypeAlias = float | LearningRateSchedule


class Sampler(keras.Layer):
    """Tosses a coin for each step. A schedule is given the number of earlier training batches."""

    def __init__(self, share: Share, **kwargs: Any) -> None:
        super().__init__(**{"name": "sampler", "dtype": "float32", **kwargs})
        self.share, self.seed_generator = share, keras.random.SeedGenerator()
        if callable(share):
            self.batches = self.add_weight(
                name="batches",
                shape=(),
                initializer="zeros",
                trainable=False,
                autocast=False,
                aggregation="only_first_replica",
            )
        self.built = True

    def call(self, values: Tensor, training: bool = False) -> Tensor:
        """Keras hands on the last `training` that any layer was called with. This sets it again."""
        return values

    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()):  # weights that were trained without a schedule begin it at 0
            super().load_own_variables(store)

    def uniform(self, batch: Any, steps: Any) -> Tensor:
        return keras.random.uniform((batch, steps), dtype="float32", seed=self.seed_generator)

    def toss(self, batch: Any, steps: Any) -> Tensor:
        """`(batch, steps)`: true where the prediction is read. The first step has none to read."""
        share = self.share
        if callable(share):
            share = ops.cast(share(self.batches.value), "float32")
            self.batches.assign(self.batches + 1)
        return ops.logical_and(self.uniform(batch, steps) < share, ops.arange(steps) > 0)


def checked_share(share: Any) -> Share:
    if isinstance(share, LearningRateSchedule):
        return share
    return checks.probability("scheduled_sampling", share)
