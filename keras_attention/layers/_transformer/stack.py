"""What the Transformer's encoder and decoder share."""

from typing import Any

import numpy as np
from keras import ops

from keras_attention._core import checks
from keras_attention._core.base_layers import (
    DropoutLayer,
)
from keras_attention._core.sublayers import dense, inherited
from keras_attention._core.tensors import Shape, Tensor
from keras_attention.errors import InputError
from keras_attention.layers._sequence_layer import SequenceLayer
from keras_attention.layers._transformer.blocks import Block, norm


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """`sin(t / 10000^(2i / width))` in column `2i`, and the cosine in column `2i + 1`. Float32."""
    columns = np.arange(width)
    rates = ops.convert_to_tensor(1e4 ** (-(columns // 2 * 2) / width), "float32")
    angles = ops.expand_dims(ops.cast(positions, "float32"), -1) * rates
    return ops.where(columns % 2 == 0, ops.sin(angles), ops.cos(angles))


class Transformer(SequenceLayer, DropoutLayer):
    """The settings, the way in and the stack of blocks that the encoder and the decoder share."""

    def _set_sizes(
        self, units: int, num_layers: int, num_heads: int, feed_forward_units: int | None
    ) -> None:
        self.supports_masking = True
        self.units = checks.whole_number("units", units)
        self.num_layers = checks.whole_number("num_layers", num_layers)
        self.num_heads = checks.whole_number("num_heads", num_heads)
        if self.units % self.num_heads:
            raise InputError(f"`num_heads` must divide `units`, {units}. Received: {num_heads}")
        self.feed_forward_units = checks.whole_number(
            "feed_forward_units", 2 * units if feed_forward_units is None else feed_forward_units
        )

    def _build_stack(self, width: int) -> None:
        self.input_dense = None
        if width != self.units:
            self.input_dense = dense(self, "input", width, self.units, use_bias=True)
        self.blocks = [
            Block(self.num_heads, self.feed_forward_units, **inherited(self), name=f"block_{i}")
            for i in range(self.num_layers)
        ]
        for block in self.blocks:
            block.build((None, None, self.units))
        self.output_norm = norm(self, "output_norm", self.units)

    def _enter(self, inputs: Tensor, positions: Tensor) -> Tensor:
        if self.input_dense is not None:
            inputs = self.input_dense(inputs)
        timing = ops.cast(sinusoids(positions, self.units), self.compute_dtype)
        return ops.cast(inputs, self.compute_dtype) + timing

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return (*inputs_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "num_layers": self.num_layers,
            "num_heads": self.num_heads,
            "feed_forward_units": self.feed_forward_units,
        }
