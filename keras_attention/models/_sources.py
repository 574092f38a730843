"""What a model accepts as a source, and where the padding of a float source is."""

import reprlib
from typing import Any

import keras
import numpy as np

from keras_attention._tensors import Tensor, boolean_mask, serializable
from keras_attention.errors import InputError


@serializable
class MemoryMask(keras.Layer):
    """The mask that Keras attached to the memory, or else the one on the encoder's inputs."""

    def call(
        self,
        inputs: Tensor,
        memory: Tensor,
        inputs_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Tensor:
        return boolean_mask(memory, inputs_mask if memory_mask is None else memory_mask)

    def compute_output_spec(self, inputs: Tensor, memory: Tensor, **masks: Tensor) -> Tensor:
        return keras.KerasTensor(memory.shape[:2], "bool")

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None


def with_leading_mask(
    inputs: Tensor, source: Tensor, embedding: keras.Layer | None, encoder: keras.Layer
) -> Tensor:
    """What `MemoryMask` should take as its inputs.

    The mask of a `Masking` layer that leads a `Sequential` is made again here, because a later
    layer may drop it.
    """
    for part, read in ((encoder, inputs), (embedding, source)):
        if isinstance(part, keras.Sequential) and isinstance(part.layers[0], keras.layers.Masking):
            return part.layers[0](read)
    return inputs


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
