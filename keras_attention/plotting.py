"""Pictures of attention weights."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from keras_attention.errors import InputError

__all__ = ["heat_map"]

_CELL_INCHES = 0.32


def heat_map(
    weights: ArrayLike, source_tokens: Sequence[str], target_tokens: Sequence[str]
) -> Figure:
    """A labelled picture of `(target, source)` weights."""
    matrix = np.asarray(weights, float)
    if matrix.shape != (len(target_tokens), len(source_tokens)):
        raise InputError(
            f"`weights` must have the shape (target, source), here ({len(target_tokens)}, "
            f"{len(source_tokens)}). Received: {matrix.shape}"
        )
    size = (2.5 + _CELL_INCHES * len(source_tokens), 1.5 + _CELL_INCHES * len(target_tokens))
    figure = Figure(size, dpi=150, layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1)
    axes.xaxis.tick_top()
    for axis, tokens, rotation in ((axes.xaxis, source_tokens, 90), (axes.yaxis, target_tokens, 0)):
        labels = [token.replace("▁", " ").strip() or "␣" for token in tokens]
        axis.set_ticks(range(len(tokens)), labels, rotation=rotation, parse_math=False)
    figure.colorbar(image, label="weight", shrink=0.8)
    return figure
