"""The recurrent encoder."""

from typing import Any

from keras import ops

from keras_attention import _checks, _loops
from keras_attention._tensors import Nest, Packing, Shape, Tensor, serializable, zero_padding
from keras_attention.errors import InputError
from keras_attention.layers._recurrence import Recurrence, Recurrent
from keras_attention.layers._sequence_layer import SequenceLayer


@serializable
class RecurrentEncoder(Recurrent, SequenceLayer):
    """Stacked recurrent layers that give one state a step, and pass the mask on.

    `m_s = [→h_s; ←h_s]` when bidirectional (Bahdanau et al. 2015, section 3.2). Masked steps are
    skipped wherever they are, and give zeros.

    Args:
        units: The output's width. Each direction of a bidirectional encoder has half.
        rnn: `"lstm"`, `"gru"` or `"simple"`.
        num_layers: How many layers are stacked.
        bidirectional: Also read from the last step to the first.
        residual: Add each layer's input to its output (Wu et al. 2016, section 3.1), so that
            attention can read the words themselves. The inputs must then be `units` wide.
        dropout: The share of each layer's inputs that is dropped in training.
        seed: Makes the dropout repeatable.

    Call arguments:
        inputs: `(batch, source, width)`.
        mask: `(batch, source)`, true at real steps. Keras fills it in from an upstream mask.

    Returns:
        `(batch, source, units)`.
    """

    def __init__(
        self,
        units: int,
        rnn: str = "lstm",
        num_layers: int = 1,
        bidirectional: bool = True,
        residual: bool = False,
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, rnn, num_layers, dropout, seed, **kwargs)
        self.supports_masking = True
        self.bidirectional, self.residual = bool(bidirectional), bool(residual)
        if self.bidirectional and self.units % 2:
            raise InputError(
                f"`units` must be even, as each direction has half of them. Received: {units}"
            )

    def build(self, input_shape: Shape) -> None:
        width = _checks.width_of("inputs", input_shape, "batch, source, width")
        if self.residual and width != self.units:
            raise InputError(
                f"`residual` needs inputs as wide as `units`, {self.units}. Received: {width}"
            )
        units = self.units // 2 if self.bidirectional else self.units
        self.forwards = self._stack("forward", width, units)
        self.backwards = self._stack("backward", width, units) if self.bidirectional else []

    def call(self, inputs: Tensor, mask: Tensor | None = None, training: bool = False) -> Tensor:
        _checks.mask_fits("mask", mask, inputs)
        for depth, forward in enumerate(self.forwards):
            directions = [(forward, Packing(mask))]
            if self.bidirectional:
                directions.append((self.backwards[depth], Packing(mask, reverse=True)))
            kept = self._drop(inputs, training)
            inputs = self._read(kept, directions, training)
            if self.residual:
                inputs += kept if mask is None else zero_padding(kept, ops.cast(mask, "bool"))
        return inputs

    def _read(
        self, inputs: Tensor, directions: list[tuple[Recurrence, Packing]], training: bool
    ) -> Tensor:
        """Run one layer. Its directions share a loop, and so can run on two cores at once."""
        rnns, packings = zip(*directions, strict=True)

        def step(index: Tensor, states: Nest, slices: Nest) -> Nest:
            states = [rnn.step(*pair) for rnn, *pair in zip(rnns, slices, states, strict=True)]
            return states, [state[0] for state in states]

        outputs = _loops.scan(
            step,
            [rnn.zeros(ops.shape(inputs)[0]) for rnn in rnns],
            [rnn.input_dense(packing.pack(inputs)) for rnn, packing in directions],
            [self.compute_dtype] * len(rnns),
            training,
        )
        return ops.concatenate(list(map(Packing.unpack, packings, outputs)), axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "bidirectional": self.bidirectional,
            "residual": self.residual,
        }
