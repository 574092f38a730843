"""Argument checks whose messages say what arrived and what is allowed."""

import math
import numbers
from collections.abc import Collection, Sequence
from typing import Any

from keras_attention.errors import InputError


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(
            f"`{name}` must be a whole number of at least {least}. Received: {value!r}"
        )
    return int(value)


def optional_whole_number(name: str, value: Any, least: int = 1) -> int | None:
    return None if value is None else whole_number(name, value, least)


def _number(name: str, value: Any, allowed: str, accept: Any) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and accept(value)):
        raise InputError(f"`{name}` must be a number {allowed}. Received: {value!r}")
    return float(value)


def finite(name: str, value: Any) -> float:
    return _number(name, value, "that is finite", lambda x: True)


def positive(name: str, value: Any) -> float:
    return _number(name, value, "above 0", lambda x: x > 0)


def non_negative(name: str, value: Any) -> float:
    return _number(name, value, "of at least 0", lambda x: x >= 0)


def rate(name: str, value: Any) -> float:
    return _number(name, value, "from 0 up to, but not including, 1", lambda x: 0 <= x < 1)


def probability(name: str, value: Any) -> float:
    return _number(name, value, "from 0 to 1", lambda x: 0 <= x <= 1)


def share(name: str, value: Any) -> float:
    return _number(name, value, "above 0 and at most 1", lambda x: 0 < x <= 1)


def one_of(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        choices = ", ".join(map(repr, allowed))
        raise InputError(f"`{name}` must be one of {choices}. Received: {value!r}")
    return value


def width_of(name: str, shape: Sequence[int | None], *layouts: str) -> int:
    """The last size of `shape`, which must fit one of `layouts`, such as "batch, time, width"."""
    ranks = [layout.count(",") + 1 for layout in layouts]
    width = shape[-1] if len(shape) in ranks else None
    if not isinstance(width, int):
        allowed = " or ".join(f"({layout})" for layout in layouts)
        raise InputError(
            f"`{name}` must have the shape {allowed}, with a known width. Received: {tuple(shape)}"
        )
    return width


def clash(first: Sequence[int | None], second: Sequence[int | None]) -> bool:
    """Whether two shapes differ in anything that both know."""
    return len(first) != len(second) or any(
        None not in (a, b) and a != b for a, b in zip(first, second, strict=True)
    )


def mask_fits(name: str, mask: Any, sequence: Any) -> None:
    if mask is not None and clash(mask.shape, sequence.shape[:-1]):
        raise InputError(
            f"`{name}` must have one flag a step, the shape {tuple(sequence.shape[:-1])}. "
            f"Received: {tuple(mask.shape)}"
        )


def not_ragged(layer: str, tensors: Sequence[Any]) -> None:
    if any(getattr(x, "ragged", False) or hasattr(x, "row_splits") for x in tensors):
        raise InputError(
            f"{layer!r} takes no ragged tensor. Pad it with `x.to_tensor()`. A `Seq2Seq` takes id "
            "0 for padding. Elsewhere, mark that with `Embedding(mask_zero=True)` or `Masking()`, "
            "or pass `tf.sequence_mask(x.row_lengths())` as the mask."
        )


def same_batch(**tensors: Any) -> None:
    sizes = {name: tensor.shape[0] for name, tensor in tensors.items()}
    if len(set(sizes.values()) - {None}) > 1:
        names = " and ".join(f"`{name}`" for name in sizes)
        raise InputError(f"{names} must have the same batch size. Received: {sizes}")
