"""The projections that turn one attention mechanism into several heads."""

from typing import Any

import keras
from keras import ops

from keras_attention._core.sublayers import dense
from keras_attention._core.tensors import Shape, Tensor, merge_leading, repeat_rows
from keras_attention.errors import InputError


class Heads(keras.Layer):
    """Vaswani et al. 2017, section 3.2.2, with each head as one more row of the batch."""

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count = count

    def build(self, query_shape: Shape, memory_shape: Shape, key_shape: Shape) -> None:
        width = memory_shape[-1]
        if width % self.count:
            raise InputError(
                f"`num_heads` must divide the memory's width, {width}. Received: {self.count}"
            )
        self.head_width = width // self.count
        self.query_dense = dense(self, "query", query_shape[-1], width)
        self.key_dense = dense(self, "key", key_shape[-1], width)
        self.value_dense = dense(self, "value", width, width)
        self.output_dense = dense(self, "output", width, width)

    def split_query(self, query: Tensor) -> Tensor:
        return self.split(self.query_dense(query), query)

    def split_memory(self, memory: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
        """What the keys are made from, and the values."""
        return self.split(self.key_dense(key), key), self.split(self.value_dense(memory), memory)

    def repeat(self, per_row: Tensor) -> Tensor:
        """`(batch, ...)` as `(batch * heads, ...)`."""
        return repeat_rows(per_row, self.count)

    def unfold(self, per_head: Tensor) -> Tensor:
        """`(batch * heads, target, ...)` as `(batch, target, heads, ...)`."""
        rows, *rest = ops.shape(per_head)
        return ops.swapaxes(ops.reshape(per_head, (rows // self.count, self.count, *rest)), 1, 2)

    def join(self, contexts: Tensor) -> Tensor:
        return self.output_dense(self.merge(contexts))

    def split(self, sequence: Tensor, like: Tensor | None = None) -> Tensor:
        """`(batch, target, heads * width)` as `(batch * heads, target, width)`.

        `like` has the first two sizes. ONNX's converter gets those of a product wrong.
        """
        leading = ops.shape(sequence if like is None else like)[:2]
        shape = (*leading, self.count, sequence.shape[-1] // self.count)
        return merge_leading(ops.swapaxes(ops.reshape(sequence, shape), 1, 2))

    def merge(self, per_head: Tensor) -> Tensor:
        """The inverse of `split`."""
        unfolded = self.unfold(per_head)
        return ops.reshape(unfolded, (*ops.shape(unfolded)[:2], self.count * per_head.shape[-1]))
