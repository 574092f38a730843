"""Running a layer on the same real steps under several paddings, to see whether they change."""

import concurrent.futures
import dataclasses
import enum
import math
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_attention._core.tensors import Tensor
from keras_attention.layers._padding import cures
from keras_attention.layers._padding.calls import Call

_REAL_STEPS, _OTHER_SIZES, _SHORT, _LONG, _MOST_NUMBERS = 7, 5, 16, 2053, 2**22
Verdict = enum.Enum("Verdict", "SAME CHANGED MISFIT REFUSED")


@dataclasses.dataclass(frozen=True)
class Trial:
    """Of one output of a call.

    Attributes:
        padded: The tensors that are padded alike, on their first `rank` axes.
        handed: Whether the layer gets their mask.
        behind: Whether the padding only follows the real steps.
        filling: What the padding holds; None for noise.
        mask_after: The output's mask, from the values and masks by id; None if it has no steps.
    """

    call: Call
    position: int
    padded: list[Tensor]
    rank: int
    handed: bool
    filling: float | None
    mask_after: Callable[[cures.Tensors, cures.Tensors], Tensor | None]
    behind: bool = False

    def verdict(self) -> Verdict:
        # Another thread is outside any function that is being traced, and outside Keras's scopes.
        with (
            warnings.catch_warnings(action="ignore"),
            concurrent.futures.ThreadPoolExecutor() as pool,
        ):
            verdicts = (pool.submit(self._on, axis).result() for axis in range(1, self.rank))
            return next((x for x in verdicts if x != Verdict.SAME), Verdict.SAME)

    def _on(self, axis: int) -> Verdict:
        shape = self.padded[0].shape
        count = min(_REAL_STEPS, math.ceil((shape[axis] or _SHORT) / 2))
        lengths = [shape[axis]] * 2 if shape[axis] else [count, _SHORT]
        if not shape[axis] and math.prod(filter(None, shape)) * _LONG < _MOST_NUMBERS:
            lengths.append(_LONG)  # which shows a layer that cuts rows short
        results = []
        for at, length in enumerate(lengths):
            scattered = at and not self.behind
            places = np.arange(length)[::-2][:count][::-1] if scattered else np.arange(count)
            try:
                outputs, mask = self._run(axis, length, places)
            except Exception:  # anyone's layer may refuse an input, in any way
                return Verdict.SAME if at > 1 else Verdict.REFUSED
            if outputs.shape[: mask.ndim] != mask.shape:
                return Verdict.MISFIT
            results.append(outputs[mask])
            precision = 5e-2 if "16" in self.call.outputs[self.position].dtype else 1e-3
            fits = results[0].shape == results[-1].shape
            error = np.abs(results[0] - results[-1]).max(initial=0) if fits else np.inf
            if not error <= precision * np.abs(results[0]).max(initial=0):
                return Verdict.CHANGED
        return Verdict.SAME

    def _run(self, axis: int, length: int, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        real: Any = (*[slice(None)] * axis, places)
        random, values, masks = np.random.default_rng(0), {}, {}
        for x in self.call.tensors:
            shape = [size or _OTHER_SIZES for size in x.shape]
            is_padded = any(x is other for other in self.padded)
            if is_padded:
                shape[axis] = len(places)
            are_ids = "float" not in x.dtype or (is_padded and len(shape) == self.rank)
            array = random.integers(1, 3, shape) if are_ids else random.uniform(0.1, 1, shape)
            if is_padded:
                shape[axis] = length
                noise = 0 if are_ids else np.random.default_rng(places).normal(0, 3, shape)
                whole = np.zeros(shape) + (noise if self.filling is None else self.filling)
                flags = np.zeros(shape[: self.rank], bool)
                whole[real], flags[real] = array, True
                array, masks[id(x)] = whole, ops.convert_to_tensor(flags)
            values[id(x)] = ops.cast(array.astype("float32"), x.dtype)
        weights = getattr(self.call.operation, "trainable_weights", ())
        with keras.StatelessScope([(x, _disturbed(x, random)) for x in weights]):
            outputs = cures.handing(self.call, values, masks if self.handed else {})[self.position]
        outputs = ops.convert_to_numpy(ops.cast(outputs, "float32"))
        mask = self.mask_after(values, masks)
        return outputs, np.array(True) if mask is None else ops.convert_to_numpy(mask).astype(bool)


def _disturbed(weight: keras.Variable, random: np.random.Generator) -> Tensor:
    """A weight that starts at zero would hide a path from the padding."""
    noise = random.normal(0, 0.5 / math.sqrt(math.prod(weight.shape[:-1])), weight.shape)
    return ops.add(weight.value, ops.cast(noise.astype("float32"), weight.dtype))
