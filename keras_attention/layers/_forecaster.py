"""A decoder that emits real numbers, and can read them back."""

import inspect
from typing import Any

import keras
from keras import ops, tree

from keras_attention._core import checks
from keras_attention._core.base_layers import (
    weight_options,
)
from keras_attention._core.sublayers import adopt, dense, ensure_built, serializable
from keras_attention._core.tensors import Nest, Shape, Tensor, zero_padding
from keras_attention.errors import InputError
from keras_attention.layers._attention.layer import Attention
from keras_attention.layers._attention.report import Report
from keras_attention.layers._base_decoder import (
    BaseDecoder,
    Run,
    Step,
    arguments_of,
    check_decoder,
    memory_masks,
)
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
        decoder: A `Decoder` with any cell, a `TransformerDecoder`, or a `BaseDecoder` of your own.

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

    def __init__(self, decoder: BaseDecoder, **kwargs: Any) -> None:
        check_decoder(decoder)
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
        width = checks.width_of("inputs", inputs_shape, "batch, target, width", "batch, width")
        takes_state = "initial_state_shape" in inspect.signature(self.decoder.build).parameters
        shapes = [(None, None, width), memory_shape, *[initial_state_shape] * takes_state]
        with weight_options(self):
            ensure_built(self.decoder, *shapes)
            self.output_dense = dense(self, "output", self.decoder.units, width, use_bias=True)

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
        self._check_sequences(inputs, memory, inputs_mask, memory_mask)
        if horizon is not None:
            flags = (return_attention_scores, return_attention_details, training)
            report = Report(self.decoder.attentions, *flags, several=tree.is_nested(memory))
            first = inputs if inputs_mask is None else _real(inputs, inputs_mask)
            source = (memory, memory_masks(memory, memory_mask))
            return self._run_free(first, source, initial_state, int(horizon), report, training)

        decoded = self.decoder(
            inputs,
            memory,
            **({} if initial_state is None else {"initial_state": initial_state}),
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
        source: tuple[Nest, Nest],
        initial_state: Nest,
        horizon: int,
        report: Report,
        training: bool,
    ) -> Any:
        decoder, batch = self.decoder, ops.shape(first)[0]
        prepared, lengths = decoder.prepare(*source), ops.full((batch,), horizon, "int32")

        def advance(_: Tensor, carried: Nest, index: Tensor, noise: Nest) -> Step:
            previous = ops.cast(carried[0], decoder.compute_dtype)
            outputs, state, traces = decoder.advance(previous, carried[1], prepared, index, noise)
            value = self.output_dense(outputs)
            return Step(value, (value, state), traces)

        run = Run(
            ops.zeros((batch, horizon)),  # which only sets the length
            (first, decoder.start(*source, initial_state, horizon)),
            prepared,
            decoder.draw_noise(prepared, lengths, horizon) if training else None,
            None,
            report,
        )
        values, _, traces = run.scan(advance, self.compute_dtype)
        return report.results(values, traces)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return previous_mask if len(inputs.shape) == 3 else None

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        given = arguments_of(self, args, kwargs)
        inputs, memory, horizon = given["inputs"], given["memory"], given["horizon"]
        _check_horizon(inputs, horizon)
        self._check_sequences(inputs, memory, given["inputs_mask"], given["memory_mask"])
        flags = (given["return_attention_scores"], given["return_attention_details"])
        report = Report(self.decoder.attentions, *flags, several=tree.is_nested(memory))
        shape = inputs.shape if horizon is None else (inputs.shape[0], horizon, inputs.shape[1])
        return report.specs(shape, self.compute_dtype, memory)

    def get_config(self) -> dict[str, Any]:
        decoder = keras.saving.serialize_keras_object(self.decoder)
        return {**super().get_config(), "decoder": decoder}


def _real(values: Tensor, mask: Tensor) -> Tensor:
    return zero_padding(values, ops.cast(mask, "bool"))


def _check_horizon(inputs: Tensor, horizon: Any) -> None:
    checks.optional_whole_number("horizon", horizon)
    if len(inputs.shape) != (3 if horizon is None else 2):
        raise InputError(
            "`inputs` must be the last known value, (batch, width), with a `horizon`; or the true "
            "previous values, (batch, target, width), without one. "
            f"Received: {tuple(inputs.shape)} and horizon={horizon}"
        )
