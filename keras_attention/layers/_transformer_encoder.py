"""The transformer's encoder, and what the decoder shares with it."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_attention import _checks
from keras_attention._tensors import (
    Shape,
    Tensor,
    boolean_mask,
    dense,
    inherited,
    real_positions,
    serializable,
    zero_padding,
)
from keras_attention.errors import InputError
from keras_attention.layers._sequence_layer import SequenceLayer
from keras_attention.layers._transformer_blocks import Block, norm


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """`sin(t / 10000^(2i / width))` in column `2i`, and the cosine in column `2i + 1`. Float32."""
    columns = np.arange(width)
    rates = ops.convert_to_tensor(1e4 ** (-(columns // 2 * 2) / width), "float32")
    angles = ops.expand_dims(ops.cast(positions, "float32"), -1) * rates
    return ops.where(columns % 2 == 0, ops.sin(angles), ops.cos(angles))


class Transformer(SequenceLayer):
    """The settings, the way in and the stack of blocks that the encoder and the decoder share."""

    def __init__(
        self,
        units: int,
        num_layers: int = 1,
        num_heads: int = 4,
        feed_forward_units: int | None = None,
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.units = _checks.whole_number("units", units)
        self.num_layers = _checks.whole_number("num_layers", num_layers)
        self.num_heads = _checks.whole_number("num_heads", num_heads)
        if self.units % self.num_heads:
            raise InputError(f"`num_heads` must divide `units`, {units}. Received: {num_heads}")
        self.feed_forward_units = _checks.whole_number(
            "feed_forward_units", 2 * units if feed_forward_units is None else feed_forward_units
        )
        self.dropout = _checks.rate("dropout", dropout)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed) if self.dropout else None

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

    def _enter(self, inputs: Tensor, positions: Tensor, training: bool) -> Tensor:
        if self.input_dense is not None:
            inputs = self.input_dense(inputs)
        timing = ops.cast(sinusoids(positions, self.units), self.compute_dtype)
        return self._drop(ops.cast(inputs, self.compute_dtype) + timing, training)

    def _drop(self, values: Tensor, training: bool) -> Tensor:
        if not (training and self.dropout):
            return values
        return keras.random.dropout(values, self.dropout, seed=self.seed_generator)

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return (*inputs_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "num_layers": self.num_layers,
            "num_heads": self.num_heads,
            "feed_forward_units": self.feed_forward_units,
            "dropout": self.dropout,
            "seed": self.seed,
        }


@serializable
class TransformerEncoder(Transformer):
    """Stacked self-attention (Vaswani et al. 2017), with the norms first (Xiong et al. 2020).

        x_s = inputs_s + sinusoids(s)             a matrix comes first if the widths differ
        x = x + MultiHeadAttention(norm(x))       each layer
        x = x + W_2 relu(W_1 norm(x))             each layer
        m = norm(x)

    `s` counts real steps only and has no upper limit. Masked steps are skipped wherever they are,
    and give zeros. Inputs should vary about as much as the sinusoids: scale small embeddings up.

    Args:
        units: The width of the states and the output.
        num_layers: How many layers are stacked.
        num_heads: Heads of the self-attention. It must divide `units`.
        feed_forward_units: The width of `W_1`'s output. Defaults to twice `units`.
        dropout: The share of the inputs, and of each branch's output, dropped in training.
        seed: Makes the dropout repeatable.

    Call arguments:
        inputs: `(batch, source, any width)`.
        mask: `(batch, source)`, true at real steps. Keras fills it in from an upstream mask.
        return_attention_scores: Also return the last layer's weights,
            `(batch, heads, source, source)` float32.

    Returns:
        `(batch, source, units)`.
    """

    def build(self, inputs_shape: Shape) -> None:
        self._build_stack(_checks.width_of("inputs", inputs_shape, "batch, source, width"))

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool = False,
    ) -> Any:
        _checks.mask_fits("mask", mask, inputs)
        mask = boolean_mask(inputs, mask)
        states = self._enter(zero_padding(inputs, mask), real_positions(mask), training)
        # Backends differ on a softmax over nothing, so a row without steps reads its own zeros.
        readable = ops.logical_or(mask, ops.logical_not(ops.any(mask, axis=1, keepdims=True)))
        for block in self.blocks:
            reports = return_attention_scores and block is self.blocks[-1]
            attended, weights = block.attend_to_self(
                states, reports, attention_mask=readable[:, None]
            )
            states = states + self._drop(attended, training)
            states = states + self._drop(block.feed_forward(states), training)
        outputs = zero_padding(self.output_norm(states), mask)
        if not return_attention_scores:
            return outputs
        pairs = ops.logical_and(mask[:, None, :, None], mask[:, None, None, :])
        return outputs, zero_padding(ops.cast(weights, "float32"), pairs)

    def compute_output_spec(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool = False,
    ) -> Any:
        _checks.mask_fits("mask", mask, inputs)
        batch, source = inputs.shape[:2]
        outputs = keras.KerasTensor(self.compute_output_shape(inputs.shape), self.compute_dtype)
        weights = keras.KerasTensor((batch, self.num_heads, source, source), "float32")
        return (outputs, weights) if return_attention_scores else outputs
