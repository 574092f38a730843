"""What a model accepts as a source."""

import reprlib
from typing import Any

import numpy as np

from keras_attention.errors import InputError


def check_floats(source: Any, width: int) -> np.ndarray:
    allowed = (
        f"The source must be numbers of the shape (batch, source, {width}), with a step or more."
    )
    try:
        floats = np.asarray(source, "float32")
    except (TypeError, ValueError):
        raise InputError(f"{allowed} Received: {reprlib.repr(source)}") from None
    if floats.ndim != 3 or floats.shape[2] != width or not floats.shape[1]:
        raise InputError(f"{allowed} Received: {floats.shape}")
    return floats


def check_ids(source: Any, vocab_size: int) -> np.ndarray:
    """Sequences of any lengths, as a padded int32 matrix."""
    try:
        rows = [np.asarray(row) for row in source]
    except (TypeError, ValueError):
        rows = None
    if rows is None or any(row.ndim != 1 or row.dtype.kind not in "iuf" for row in rows):
        raise InputError(
            "`source_ids` must be a batch of id sequences, (batch, source). "
            f"Received: {reprlib.repr(source)}"
        )
    ids = np.zeros((len(rows), max(map(len, rows), default=0)), "int32")
    for padded, row in zip(ids, rows, strict=True):
        wrong = row[(row < 0) | (row >= vocab_size) | (row != np.floor(row))]
        if wrong.size:
            raise InputError(
                f"`source_ids` must be whole numbers from 0 to {vocab_size - 1}. "
                f"Received: {wrong[0]}"
            )
        padded[: len(row)] = row
    return ids
