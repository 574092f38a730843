"""How far a run has come, and the learning rate that follows from that."""

import dataclasses

from keras_attention.training._settings import Settings

_LONGEST_WARMUP = 0.1  # of the budget


@dataclasses.dataclass
class Position:
    """With the updater's state, this is all that resuming needs."""

    updates_per_epoch: int
    seconds_allowed: float | None
    updates: int = 0
    seconds: float = 0.0
    best: dict[str, float] | None = None
    """The validation figures of the saved model."""
    highest_chrf: float = 0.0
    lowest_loss: float | None = None
    validations_without_gain: int = 0
    snapshots: list[int] = dataclasses.field(default_factory=list)
    """The updates whose weights are kept for averaging."""

    @property
    def epochs(self) -> float:
        return self.updates / self.updates_per_epoch

    def share_done(self, settings: Settings) -> float:
        """From 0 to 1: of the epochs or of the time, whichever runs out first."""
        of_epochs = self.epochs / settings.epochs if settings.epochs else 0.0
        of_time = self.seconds / self.seconds_allowed if self.seconds_allowed else 0.0
        return min(1.0, max(of_epochs, of_time))

    def learning_rate(self, settings: Settings) -> float:
        """A linear rise, and a linear fall that reaches 0 as the budget ends."""
        done = self.share_done(settings)
        risen = max((self.updates + 1) / max(settings.warmup, 1), done / _LONGEST_WARMUP)
        return settings.learning_rate * min(1.0, risen) * (1 - done)
