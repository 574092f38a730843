"""A decoder that emits real numbers, and can read them back."""

from typing import Any

import keras
from keras import ops

from keras_attention import _checks, _loops
from keras_attention._tensors import (
    Nest,
    Shape,
    Tensor,
    adopt,
    dense,
    dropout_scale,
    ensure_built,
    serializable,
    zero_padding,
)
from keras_attention.errors import InputError
from keras_attention.layers._attention import Attention
from keras_attention.layers._cells import MaxoutCell
from keras_attention.layers._decoder import Decoder
from keras_attention.layers._report import Report
from keras_attention.layers._sequence_layer import SequenceLayer


@serializable
class Forecaster(SequenceLayer):
    """Predicts each value of a series from the one before it and a memory.

        y_t = W decoder(y_{t-1}, memory) + b

    With `horizon` it runs free: each prediction is the next step's input, and gradients flow
    through the whole run. Without, it is given the true previous values (teacher forcing). Call
    one layer both ways to train one model and forecast with another, on the same weights:

        forecaster = Forecaster(Decoder(LuongCell(64)))
        forced = forecaster(previous, memory)         # (batch, target, width), the same out
        free = forecaster(last, memory, horizon=24)   # (batch, width), and (batch, 24, width) out

    Args:
        decoder: A `Decoder`, with any cell.

    Call arguments:
        inputs: With `horizon`, the last known value, `(batch, width)`. Without, the value before
            each one to predict, `(batch, target, width)`.
        memory: `(batch, source, any width)`, such as the encoded past.
        horizon: How many steps to run free: a Python integer.
        initial_state, inputs_mask, memory_mask: As for `Decoder`. A free run starts from zeros
            where its first value is masked.
        return_attention_scores, return_attention_details: As for `Attention`.

    Returns:
        The predictions, `(batch, horizon or target, width)`.
    """

    _MASKS = (("inputs", "inputs_mask"), ("memory", "memory_mask"))
    _PARTS = ("decoder",)

    def __init__(self, decoder: Decoder, **kwargs: Any) -> None:
        if not isinstance(decoder, Decoder):
            raise InputError(
                f"`decoder` must be a `layers.Decoder`, which wraps a cell. Received: {decoder!r}"
            )
        super().__init__(**{"dtype": decoder.dtype_policy, **kwargs})
        self.supports_masking = True
        self.decoder = adopt(self, decoder)

    @property
    def attention(self) -> Attention | None:
        """The layer whose weights are returned."""
        return self.decoder.attention

    def build(
        self, inputs_shape: Shape, memory_shape: Shape, initial_state_shape: Nest = None
    ) -> None:
        width = _checks.width_of("inputs", inputs_shape, "batch, target, width", "batch, width")
        ensure_built(self.decoder, (None, None, width), memory_shape, initial_state_shape)
        self.output_dense = dense(self, "output", self.decoder.cell.units, width, use_bias=True)

    def call(
        self,
        inputs: Tensor,
        memory: Tensor,
        horizon: int | None = None,
        initial_state: Nest = None,
        inputs_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        return_attention_details: bool = False,
        training: bool = False,
    ) -> Any:
        _check_horizon(inputs, horizon)
        self.decoder._check_arguments(inputs, memory, initial_state, inputs_mask, memory_mask)
        report = Report(self.attention, return_attention_scores, return_attention_details, training)
        if horizon is not None:
            first = inputs if inputs_mask is None else _real(inputs, inputs_mask)
            prepared = self.decoder._prepare(memory, memory_mask)
            state = self.decoder._start(memory, memory_mask, prepared, initial_state=initial_state)
            run = self._run_free(first, state, prepared, int(horizon), report, training)
            return report.results(*run)

        decoded = self.decoder(
            inputs,
            memory,
            initial_state=initial_state,
            inputs_mask=inputs_mask,
            memory_mask=memory_mask,
            return_attention_scores=return_attention_scores,
            return_attention_details=return_attention_details,
            training=training,
        )
        outputs, *extras = decoded if isinstance(decoded, tuple) else (decoded,)
        values = self.output_dense(outputs)
        values = values if inputs_mask is None else _real(values, inputs_mask)
        return (values, *extras) if extras else values

    def _run_free(
        self,
        first: Tensor,
        state: Nest,
        prepared: Nest,
        horizon: int,
        report: Report,
        training: bool,
    ) -> Nest:
        cell, batch = self.decoder.cell, ops.shape(first)[0]
        lengths = ops.full((batch,), horizon, "int32")
        noise = cell._draw_noise(prepared, lengths, horizon) if training else {}
        scales = self._draw_dropout(batch, horizon) if training and cell.dropout else {}

        def step(index: Tensor, carried: Nest, slices: Nest) -> Nest:
            (previous, state), (_, noise, scales) = carried, slices
            previous = ops.cast(previous, cell.compute_dtype)
            kept = previous * scales["inputs"] if "inputs" in scales else previous
            projected = cell.project_inputs(kept, training=False)
            features, state, trace = cell.step(projected, state, prepared, index, noise)
            output = cell.readout(features, previous, training=False)
            value = self.output_dense(output * scales["output"] if "output" in scales else output)
            return (value, state), (value, report.select(trace))

        sequences = (ops.zeros((batch, horizon)), noise, scales)  # the first sets the length
        dtypes = (self.compute_dtype, report.dtypes)
        return _loops.scan(step, (first, state), sequences, dtypes, training)

    def _draw_dropout(self, batch: Any, horizon: int) -> dict[str, Tensor]:
        """The masks that `project_inputs` and `readout` would draw: a loop may draw none."""
        cell = self.decoder.cell
        widths = {"inputs": self.output_dense.units}
        if isinstance(cell, MaxoutCell):
            widths["output"] = cell.units
        settings = (cell.dropout, cell.seed_generator, cell.compute_dtype)
        return {name: dropout_scale((batch, horizon, n), *settings) for name, n in widths.items()}

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return previous_mask if len(inputs.shape) == 3 else None

    def compute_output_spec(
        self,
        inputs: Tensor,
        memory: Tensor,
        horizon: int | None = None,
        initial_state: Nest = None,
        inputs_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        return_attention_details: bool = False,
        training: bool = False,
    ) -> Any:
        _check_horizon(inputs, horizon)
        self.decoder._check_arguments(inputs, memory, initial_state, inputs_mask, memory_mask)
        report = Report(self.attention, return_attention_scores, return_attention_details)
        shape = inputs.shape if horizon is None else (inputs.shape[0], horizon, inputs.shape[1])
        return report.specs(shape, self.compute_dtype, memory.shape[1])

    def get_config(self) -> dict[str, Any]:
        decoder = keras.saving.serialize_keras_object(self.decoder)
        return {**super().get_config(), "decoder": decoder}


def _real(values: Tensor, mask: Tensor) -> Tensor:
    return zero_padding(values, ops.cast(mask, "bool"))


def _check_horizon(inputs: Tensor, horizon: Any) -> None:
    _checks.optional_whole_number("horizon", horizon)
    if len(inputs.shape) != (3 if horizon is None else 2):
        raise InputError(
            "`inputs` must be the last known value, (batch, width), with a `horizon`; or the true "
            "previous values, (batch, target, width), without one. "
            f"Received: {tuple(inputs.shape)} and horizon={horizon}"
        )
