"""The start and end ids of a model's targets, and whether a batch agrees with them."""

import dataclasses

import numpy as np
from keras import ops

from keras_attention._backend import runtime
from keras_attention._core import checks, reserved
from keras_attention._core.tensors import Tensor, real_positions
from keras_attention.errors import InputError

_ADVICE = "Give the model the `start_id` and `end_id` of your vocabulary."


@dataclasses.dataclass(frozen=True)
class Markers:
    """The ids that open and close a target. They may be one and the same."""

    start: int
    end: int

    @classmethod
    def checked(cls, start_id: int, end_id: int, vocab_size: int) -> "Markers":
        for name, value in (("start_id", start_id), ("end_id", end_id)):
            if checks.whole_number(name, value) >= vocab_size:
                raise InputError(
                    f"`{name}` must be below the size of the target vocabulary, {vocab_size}. "
                    f"Received: {value}"
                )
        return cls(int(start_id), int(end_id))

    def predicts(self, target: Tensor) -> Tensor:
        """True at the steps of `target` that have a label: not at padding, or at its end id."""
        real, ends = ops.not_equal(target, reserved.PADDING), ops.equal(target, self.end)
        if self.start == self.end:
            ends = ops.logical_and(ends, ops.greater(real_positions(real), 0))
        return ops.logical_and(real, ops.logical_not(ends))

    def require_start(self, target: Tensor) -> None:
        """The check that a graph can make, for a training loop that is not `fit`."""
        real = ops.not_equal(target, reserved.PADDING)
        first = ops.logical_and(real, ops.equal(real_positions(real), 0))
        runtime.refuse_if(
            ops.any(ops.logical_and(first, ops.not_equal(target, self.start))),
            f"Each row of `target_ids` must begin with `start_id`, {self.start}. {_ADVICE}",
        )

    def check(self, target: np.ndarray, labels: np.ndarray | None = None) -> None:
        """Raise an error if `generate` would start or stop elsewhere than these rows do."""
        real = target != reserved.PADDING
        places = np.cumsum(real, axis=1)
        if (wrong := target[real & (places == 1) & (target != self.start)]).size:
            raise InputError(
                f"Each row of `target_ids` must begin with `start_id`, {self.start}, but one "
                f"begins with {wrong[0]:.0f}. {_ADVICE}"
            )
        last = real & (places == places[:, -1:])
        if ((target == self.end) & (places > 1) & real & ~last).any():
            raise InputError(
                f"A row of `target_ids` goes on after `end_id`, {self.end}, where `generate` would "
                f"stop. {_ADVICE} Pad with 0."
            )
        if labels is None or labels.shape != target.shape or (labels == self.end).any():
            return
        # A row without padding may have been cut short.
        last &= ~real.all(axis=1, keepdims=True)
        if (closing := np.where(labels == reserved.PADDING, target, labels)[last]).size:
            raise InputError(
                f"The labels must close with `end_id`, {self.end}, or `generate` never stops. But "
                f"none does, and one closes with {closing[0]:.0f}. {_ADVICE}"
            )
