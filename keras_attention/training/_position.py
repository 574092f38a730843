"""How far a run has come, and the learning rate that follows from that."""

import dataclasses
from typing import Any

import numpy as np

from keras_attention._core.defaults import share_of_peak
from keras_attention.training._settings import Settings


@dataclasses.dataclass
class Position:
    """With the updater's state, this is all that resuming needs."""

    updates_per_epoch: int
    updates: int = 0
    seconds: float = 0.0
    """Spent by all commands that worked on the run, up to their last checkpoints."""
    time_share: float = 0.0
    """How much of the training that `--minutes` leaves room for is done."""
    valid_pairs: int | None = None
    """How many pairs each validation uses, if `--minutes` decided that."""
    best: dict[str, float] | None = None
    """The validation figures of the saved model."""
    highest_chrf: float = 0.0
    lowest_loss: float | None = None
    validations_without_gain: int = 0
    snapshots: list[int] = dataclasses.field(default_factory=list)
    """The updates whose weights are kept for averaging."""

    @classmethod
    def stored(cls, fields: dict[str, Any]) -> "Position":
        fields = dict(fields)
        if allowed := fields.pop("seconds_allowed", None):  # up to release 0.2
            fields["time_share"] = fields["seconds"] / allowed
        return cls(**fields)

    @property
    def epochs(self) -> float:
        return self.updates / self.updates_per_epoch

    def share_done(self, settings: Settings) -> float:
        """From 0 to 1: of the epochs or of the time, whichever runs out first."""
        of_epochs = self.epochs / settings.epochs if settings.epochs else 0.0
        return min(1.0, max(of_epochs, self.time_share))

    def learning_rate(self, settings: Settings) -> float:
        """A linear rise, and a linear fall that reaches 0 as the budget ends."""
        done = self.share_done(settings)
        length = (self.updates + 1) / done if done else np.inf  # at the pace so far
        share = share_of_peak(np, self.updates, length, 1 - done, settings.warmup)
        return settings.learning_rate * float(share)
