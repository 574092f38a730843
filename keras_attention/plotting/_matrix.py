"""The checked content of a heat map, whether it becomes a figure or a page."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_attention._core import checks
from keras_attention.errors import InputError
from keras_attention.plotting._common import numbers, spell


class Matrix:
    """`weights` is `(target, source)`, and `centres` is `(target, heads)` or `(target, 0)`."""

    def __init__(
        self,
        weights: ArrayLike,
        source_tokens: Iterable[Any] | None,
        target_tokens: Iterable[Any] | None,
        centres: ArrayLike | None,
        radius: int | None,
    ) -> None:
        self.weights = numbers("weights", weights)
        if self.weights.ndim != 2:
            raise InputError(
                "`weights` must have the shape (target, source): choose one example, and one head "
                f"or their mean. Received: {self.weights.shape}"
            )
        steps, positions = self.weights.shape
        self.source = spell("source_tokens", _or_positions(source_tokens, positions))
        self.target = spell("target_tokens", _or_positions(target_tokens, steps))
        if (steps, positions) != (len(self.target), len(self.source)):
            raise InputError(
                f"`weights` must have the shape (target, source), here ({len(self.target)}, "
                f"{len(self.source)}). Received: {self.weights.shape}"
            )
        self.radius = checks.optional_whole_number("radius", radius)
        if centres is None and radius is not None:
            raise InputError("`radius` needs the window's `centres`.")
        given = np.zeros((steps, 0)) if centres is None else numbers("centres", centres)
        if given.ndim not in (1, 2) or len(given) != steps:
            raise InputError(
                f"`centres` must have the shape ({steps},) or ({steps}, heads). "
                f"Received: {given.shape}"
            )
        self.centres = given[:, None] if given.ndim == 1 else given

    def windows(self) -> list[tuple[int, int, int]]:
        """The step, and the first and last source position, of each window."""
        if self.radius is None:
            return []
        last = len(self.source) - 1
        return [
            (step, max(middle - self.radius, 0), min(middle + self.radius, last))
            for step, middles in enumerate(self.middles().tolist())
            for middle in sorted(set(middles))
        ]

    def middles(self) -> np.ndarray:
        """The position around which each window lies, as `windows.Local` rounds it."""
        return np.floor(self.centres).clip(0, len(self.source) - 1).astype(int)


def _or_positions(tokens: Iterable[Any] | None, count: int) -> Iterable[Any]:
    return range(count) if tokens is None else tokens
