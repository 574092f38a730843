"""The memory, key and masks of a call, checked and brought into one form."""

import functools
import inspect
from typing import Any

import keras
from keras import ops

from keras_attention._core import checks
from keras_attention._core.tensors import Tensor, boolean_mask, flatten_grid
from keras_attention.errors import InputError


def refuse_list(layer: keras.Layer, inputs: Any) -> None:
    """Keras's layers and the tutorials' take both sequences in one list, in opposite orders."""
    if isinstance(inputs, list | tuple) and "memory" in inspect.signature(layer.call).parameters:
        raise InputError(
            f"`{type(layer).__name__}` takes the query and the memory as two arguments, not as a "
            "list:\n\n"
            "    context, weights = layer(decoder_outputs, encoder_outputs, "
            "return_attention_scores=True)\n\n"
            "The query comes first. So `[encoder_outputs, decoder_outputs]` changes its order, "
            "and Keras's `[query, value]` keeps it."
        )


def check_key(key: Tensor | None, key_mask: Tensor | None, memory: Tensor) -> None:
    if key is not None and checks.clash(key.shape[:-1], memory.shape[:-1]):
        raise InputError(
            f"`key` must have one vector for each of the memory's, {tuple(memory.shape)}. "
            f"Received: {tuple(key.shape)}"
        )
    checks.mask_fits("key_mask", key_mask, memory)


def as_sequences(
    memory: Tensor, memory_mask: Tensor | None, key: Tensor | None, key_mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The memory, one mask and the key, with a grid read row by row."""
    memory = flatten_grid(memory)
    masks = [flatten_grid(ops.cast(x, "bool"), 0) for x in (memory_mask, key_mask) if x is not None]
    mask = boolean_mask(memory, functools.reduce(ops.logical_and, masks) if masks else None)
    return memory, mask, None if key is None else flatten_grid(key)
