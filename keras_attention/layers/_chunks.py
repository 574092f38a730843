"""Attending with a few queries at a time, for scores that have a hidden layer for every pair."""

from collections.abc import Callable
from typing import Any

from keras import ops, tree

from keras_attention import _hoisting, _loops
from keras_attention._tensors import Nest, Tensor

MOST_NUMBERS = 2**22
"""In the hidden layer of one chunk, unless a single query needs more."""


def in_chunks(
    attend: Callable[[Tensor, Nest], Nest],
    queries: Nest,
    numbers_each: Any,
    output_dtypes: Nest,
    training: bool,
) -> Nest:
    """`attend(steps, queries)`, where every tensor has the independent queries on axis 1.

    In training, each chunk is worked out again for its gradient rather than stored.
    """
    target = ops.shape(tree.flatten(queries)[0])[1]
    known = isinstance(target, int) and isinstance(numbers_each, int)
    most, least = (max, min) if known else (ops.maximum, ops.minimum)
    size = most(least(MOST_NUMBERS // most(numbers_each, 1), target), 1)
    if isinstance(target, int) and target <= (size if known else 1):
        return attend(ops.arange(target, dtype="int32"), queries)
    count = (target + size - 1) // size

    def split(x: Tensor) -> Tensor:
        padded = ops.pad(x, [(0, 0), (0, count * size - target), (0, 0)])
        return ops.reshape(padded, (ops.shape(x)[0], count, size, ops.shape(x)[2]))

    def join(x: Tensor) -> Tensor:
        rows, _, _, *rest = ops.shape(x)
        return ops.reshape(x, (rows, count * size, *rest))[:, :target]

    def step(index: Tensor, state: Nest, chunk: Nest) -> Nest:
        with _hoisting.handled_by(None):  # hoisting would keep every chunk's weights
            return state, attend(index * size + ops.arange(size, dtype="int32"), chunk)

    chunks = tree.map_structure(split, queries)
    run = _loops.scan_recomputing if training else _loops.scan
    return tree.map_structure(join, run(step, (), chunks, output_dtypes))
