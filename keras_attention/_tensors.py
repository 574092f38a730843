"""Masking, gathering and layer-building steps that every mechanism shares."""

import json
import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import keras
import numpy as np
from keras import ops

from keras_attention._hoisting import hoistable

Tensor: TypeAlias = Any
"""A tensor of the active Keras backend."""
Nest: TypeAlias = Any
"""Tensors in nested tuples, lists and dicts."""
Shape: TypeAlias = Sequence[Any]
"""Sizes, with None for an unknown batch or length."""
_Layer = TypeVar("_Layer", bound=keras.Layer)

MINUS_INFINITY = float("-inf")
_EXCLUDED = -1e30  # finite, so that a row with nothing left gives no NaN

serializable = keras.saving.register_keras_serializable(package="keras_attention")


class Dense(keras.layers.Dense):
    """A `Dense` that can learn more slowly than the rest, and that saves how it was quantized.

    Keras keeps the latter in a layer's config, but a sublayer made in `build` has none in the file,
    so a quantized model would save and then fail to load.

    Args:
        gain: The matrix is this times the trained variable, so it starts smaller and any optimizer
            moves it less. Files hold the matrix itself; a power of two makes that exact.
    """

    def __init__(self, *args: Any, gain: float = 1.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.gain = gain

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if self.gain != 1:
            inputs = inputs * self.gain
        if len(inputs.shape) > 3:  # too large to keep for every step
            return super().call(inputs)
        product = hoistable(ops.matmul, inputs, self.kernel)
        return self.activation(product if self.bias is None else product + self.bias)

    def quantize(self, mode: str | None = None, type_check: bool = True, **options: Any) -> None:
        if self.gain != 1:  # Keras's quantized products know nothing of it
            for weight in self.weights:
                if weight.name in ("kernel", "lora_kernel_b"):
                    weight.assign(weight * self.gain)
            self.gain = 1.0
        super().quantize(mode, type_check=False, **options)

    def save_own_variables(self, store: Any) -> None:
        entries: dict[str, Any] = {}
        super().save_own_variables(entries)
        for key, value in _with_kernel_times(entries, self.gain).items():
            store[key] = value
        if self.quantization_mode:
            store["quantization"] = describe_quantization(self)

    def load_own_variables(self, store: Any) -> None:
        entries = {key: store[key] for key in store.keys()}  # noqa: SIM118 (not iterable)
        if "quantization" in entries:
            restore_quantization(self, entries.pop("quantization"))
        super().load_own_variables(_with_kernel_times(entries, 1 / self.gain))


def _with_kernel_times(entries: dict[str, Any], factor: float) -> dict[str, Any]:
    return entries if factor == 1 else {**entries, "0": ops.convert_to_numpy(entries["0"]) * factor}


def gain_for(width: float, widest: int) -> float:
    """`sqrt(widest / width)`, at most 1, rounded down to a power of two."""
    return min(1.0, 2.0 ** math.floor(math.log2(widest / width) / 2))


def describe_quantization(layer: keras.Layer) -> np.ndarray:
    options = {"mode": layer.quantization_mode}
    if config := layer.get_config().get("quantization_config"):
        options["config"] = config
    return np.frombuffer(json.dumps(options).encode(), "uint8")


def restore_quantization(layer: keras.Layer, description: Any) -> None:
    if not layer.quantization_mode:
        options = json.loads(np.asarray(description).tobytes())
        layer.quantize(**deserialize_parts(options, "config"))


def inherited(owner: keras.Layer) -> dict[str, Any]:
    """A new sublayer's settings. Keras passes on neither, so a frozen layer would reload thawed."""
    return {"dtype": owner.dtype_policy, "trainable": owner.trainable}


def adopt(owner: keras.Layer, part: _Layer) -> _Layer:
    """`part`, frozen if the layer that it was passed to is."""
    if part.trainable and not owner.trainable:
        part.trainable = False
    return part


def dense(owner: keras.Layer, name: str, inputs: int, units: int, **options: Any) -> keras.Layer:
    """A built `Dense` sublayer with its owner's settings, and by default no bias."""
    options = {"use_bias": False, **inherited(owner), **options}
    layer = Dense(units, name=name, **options)
    layer.build((None, inputs))
    return layer


def ensure_built(layer: keras.Layer, *shapes: Shape) -> None:
    """Build a part that the user passed in, unless it is shared or was reloaded built."""
    if not layer.built:
        layer.build(*shapes)


def deserialize_parts(config: dict[str, Any], *names: str) -> dict[str, Any]:
    """`config`, with the named entries turned back into layers."""
    load = keras.saving.deserialize_keras_object
    return {key: load(value) if key in names else value for key, value in config.items()}


def from_parts(cls: type[_Layer], config: dict[str, Any], *names: str) -> _Layer:
    """`from_config` for a layer that adopts parts. One that was saved thawed stays so."""
    arguments = deserialize_parts(config, *names)
    thawed = [arguments[name] for name in names if getattr(arguments.get(name), "trainable", False)]
    layer = cls(**arguments)
    for part in thawed:
        if not part.trainable:
            part.trainable = True
    return layer


def boolean_mask(sequence: Tensor, mask: Tensor | None) -> Tensor:
    """`mask` as booleans; where there is none, every step of `sequence` is real."""
    if mask is None:
        return ops.ones(ops.shape(sequence)[:2], dtype="bool")
    return ops.cast(mask, "bool")


def zero_padding(values: Tensor, mask: Tensor) -> Tensor:
    """Substitute zeros under the mask. Multiplying would let NaN through."""
    while len(mask.shape) < len(values.shape):
        mask = ops.expand_dims(mask, -1)
    return ops.where(
        mask, values, ops.zeros((), dtype=keras.backend.standardize_dtype(values.dtype))
    )


def with_a_step(sequence: Tensor) -> Tensor:
    """`sequence`, or one step of zeros if it has none, as a batch of blank texts does."""
    if sequence.shape[1]:
        return sequence
    batch, steps, *rest = ops.shape(sequence)
    missing = 1 if isinstance(steps, int) else ops.maximum(1 - steps, 0)
    return ops.concatenate([sequence, ops.zeros((batch, missing, *rest), sequence.dtype)], axis=1)


def at_least(size: Any, least: int) -> Any:
    """`max` for a size, which stays a Python number where it is one."""
    return max(size, least) if isinstance(size, int) else ops.maximum(size, least)


def count_real(mask: Tensor) -> Tensor:
    return ops.sum(ops.cast(mask, "int32"), axis=1)


def real_positions(mask: Tensor) -> Tensor:
    """How many real steps come before each step: `(batch, time)` int32."""
    flags = ops.cast(mask, "int32")
    return ops.cumsum(flags, axis=1) - flags


def real_first(mask: Tensor) -> Tensor:
    """The indices of each row's real steps in order, then those of its padding."""
    length = ops.shape(mask)[1]
    index = ops.arange(length, dtype="int32")
    return ops.cast(ops.argsort(ops.where(mask, index, index + length), axis=1), "int32")


def gather_steps(values: Tensor, indices: Tensor) -> Tensor:
    """`values[b, indices[b, ...]]` for each row `b`.

    One gather from the flattened rows: `take_along_axis` would broadcast both arguments first.
    """
    if values.shape[1] == 0:  # JAX's `take` would return `values`, whatever the indices' shape
        return ops.zeros((*ops.shape(indices), *ops.shape(values)[2:]), values.dtype)
    batch, length = ops.shape(values)[:2]
    starts = ops.arange(batch, dtype="int32") * length
    for _ in indices.shape[1:]:
        starts = ops.expand_dims(starts, -1)
    return ops.take(merge_leading(values), indices + starts, axis=0)


def gather_last(values: Tensor, indices: Tensor) -> Tensor:
    """`values[b, t, indices[b, t, i]]`."""
    flat = gather_steps(merge_leading(values), merge_leading(indices))
    return ops.reshape(flat, ops.shape(indices))


def merge_leading(values: Tensor) -> Tensor:
    """`(a, b, ...)` as `(a * b, ...)`."""
    if all(sizes := tuple(values.shape)[2:]):  # spares a loop's step the reading of the shape
        return ops.reshape(values, (-1, *sizes))
    first, second, *rest = ops.shape(values)
    return ops.reshape(values, (first * second, *rest))


def exclude(scores: Tensor, mask: Tensor) -> Tensor:
    """Float32 scores that a softmax or argmax will pass over where `mask` is false."""
    return ops.where(mask, scores, _EXCLUDED)


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Softmax over the last axis: exactly 0 outside `mask`, and all 0 if it is empty."""
    # `ops.softmax` warns about an axis of size 1, which is an ordinary source here.
    return ops.where(mask, ops.exp(ops.log_softmax(exclude(scores, mask), axis=-1)), 0.0)


def dropout_scale(
    shape: Sequence[Any], rate: float, seed: keras.random.SeedGenerator, dtype: str
) -> Tensor:
    """A dropout mask to multiply by, for drawing before a loop whose body must stay pure."""
    kept = keras.random.uniform(shape, dtype="float32", seed=seed) >= rate
    return ops.cast(kept, dtype) * (1 / (1 - rate))


def gumbel_noise(uniform: Tensor) -> Tensor:
    """Once this is added to logits, the largest is a sample from their softmax."""
    return -ops.log(-ops.log(ops.maximum(uniform, 1e-20)))


class Packing:
    """Moves each row's real steps to its front, and back again.

    A loop over packed steps needs no mask: padding comes last, where it can affect nothing, and
    the loop's counter is the position among real steps.
    """

    def __init__(self, mask: Tensor | None, reverse: bool = False) -> None:
        self._mask = None if mask is None else ops.cast(mask, "bool")
        self._reverse = reverse

    def _flip(self, values: Tensor) -> Tensor:
        return ops.flip(values, axis=1) if self._reverse else values

    def pack(self, values: Tensor) -> Tensor:
        if self._mask is None:
            return self._flip(values)
        order = real_first(self._flip(self._mask))
        if self._reverse:
            order = ops.shape(order)[1] - 1 - order
        return gather_steps(zero_padding(values, self._mask), order)

    def unpack(self, values: Tensor) -> Tensor:
        """Undo `pack`, with zeros at the masked steps."""
        if self._mask is None:
            return self._flip(values)
        positions = self._flip(real_positions(self._flip(self._mask)))
        return zero_padding(gather_steps(values, positions), self._mask)
