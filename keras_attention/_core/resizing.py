"""What an operation does to the steps of a sequence, and so what it should do to their mask."""

import fractions
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from keras_attention._core.graphs import Call
from keras_attention._core.tensors import Tensor, at_least, gather_steps

RECURRENT = (keras.layers.RNN, keras.layers.Bidirectional)
_TRIALS = ((2**4 * 3 * 5, 16), (2**6 * 3**2 * 5 * 7, 64))
"""Lengths that the usual strides divide, each with the longest stride that it can tell. The short
one comes first, because PyTorch finds the shape of a user's layer by running it."""


class Resizing(NamedTuple):
    """`n` steps become `(n * up + offset) // down`, in reverse order if `flipped`.

    Or, if `kept` is the arguments of a `slice`, they become that slice.
    """

    up: int = 1
    down: int = 1
    offset: int = 0
    flipped: bool = False
    kept: Sequence[int | None] = ()

    def length(self, steps: Any) -> Any:
        return (steps * self.up + self.offset) // self.down

    def apply(self, mask: Tensor) -> Tensor:
        """The mask of the outputs. A row keeps as many real steps as it would have alone."""
        if self.kept:
            return mask[:, slice(*self.kept)]
        if self.flipped:
            return self._replace(flipped=False).apply(ops.flip(mask, axis=1))
        steps = ops.shape(mask)[1]
        counted = ops.where(mask, ops.arange(1, steps + 1, dtype="int32"), 0)
        ends = ops.max(counted, axis=1, keepdims=True, initial=1)
        index = ops.arange(at_least(self.length(steps), 1), dtype="int32")
        read = gather_steps(mask, ops.minimum(index * self.down // self.up, ends - 1))
        return ops.logical_and(read, index < ops.maximum(self.length(ends), 1))


def resizing_of(call: Call, sequence: Tensor) -> Resizing | None:
    """None if axis 1 of the call's output does not follow that of its argument `sequence`.

    Shapes in a graph are often unknown, so the operation is asked about a few known lengths.
    """
    operation, output = call.operation, call.outputs[call.position]
    if len(output.shape) < 3:
        return None
    if isinstance(operation, (*RECURRENT, keras.layers.TimeDistributed)):
        return Resizing(flipped=bool(getattr(operation, "go_backwards", False)))

    if type(operation).__name__ == "GetItem" and len(call.tensors) == 1:
        key = call.args[1]
        if (
            isinstance(key, tuple)
            and key[1:]
            and key[0] == slice(None)
            and isinstance(key[1], slice)
        ):
            return Resizing(kept=(key[1].start, key[1].stop, key[1].step))

    def length_for(steps: int) -> int | None:
        trial = keras.KerasTensor((sequence.shape[0], steps, *sequence.shape[2:]), sequence.dtype)
        _, args, kwargs, *_ = call.with_tensors(lambda x: trial if x is sequence else x)
        try:
            specs = operation.compute_output_spec(*args, **kwargs)
        except Exception:  # anyone's layer may refuse a length, in any way
            return None
        return tree.flatten(specs)[call.position].shape[1]

    flipped = _flips(call, sequence)
    for length, longest_stride in _TRIALS:
        short, long = length_for(length), length_for(2 * length)
        if short is None or long is None:
            continue
        up, down = fractions.Fraction(long - short, length).as_integer_ratio()
        if up <= 0:
            return None
        if down <= longest_stride:
            # Each length bounds the offset from below. A refused one counts as padded to the next.
            others = range(length - down + 1, length)
            lengths = {length: short} | {n: length_for(n) or short for n in others}
            return Resizing(up, down, max(m * down - n * up for n, m in lengths.items()), flipped)
    if short is None or long is None:
        return _from_known_lengths(sequence.shape[1], output.shape[1], flipped)
    return None


def _from_known_lengths(before: int | None, after: int | None, flipped: bool) -> Resizing | None:
    if not before or not after:
        return Resizing(flipped=flipped) if before == after else None
    up, down = fractions.Fraction(after, before).as_integer_ratio()
    return Resizing(up, down, down - 1, flipped) if 1 in (up, down) else None


def _flips(call: Call, sequence: Tensor) -> bool:
    """Whether a plain function reverses the steps: then an early change shows late."""
    operation = call.operation
    if isinstance(operation, keras.Layer) and not isinstance(operation, keras.layers.Lambda):
        return False
    call = call._replace(kwargs={name: x for name, x in call.kwargs.items() if name != "mask"})
    if len(call.tensors) > 1 or type(operation).__name__ not in ("Lambda", "Flip"):
        return False
    shape = [2, *(size or 16 for size in sequence.shape[1:])]
    trial = np.ones(shape, "float32")
    trial[1, : max(shape[1] // 4, 1)] = 2
    _, args, kwargs, *_ = call.with_tensors(lambda _: ops.cast(trial, sequence.dtype))
    try:
        output = tree.flatten(operation.call(*args, **kwargs))[call.position]
        plain, changed = ops.convert_to_numpy(ops.cast(output, "float32"))
    except Exception:  # as above
        return False
    return bool((plain[-1] != changed[-1]).any() and (plain[0] == changed[0]).all())
