"""The decoder: a cell run over a target sequence, or one step at a time for search."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops, tree

from keras_attention import _checks, _loops
from keras_attention._tensors import (
    Nest,
    Packing,
    Shape,
    Tensor,
    adopt,
    boolean_mask,
    count_real,
    dense,
    ensure_built,
    merge_leading,
    serializable,
)
from keras_attention.errors import InputError
from keras_attention.layers._attention import Attention
from keras_attention.layers._cells import Cell, memory_ends
from keras_attention.layers._recurrence import State
from keras_attention.layers._report import Report
from keras_attention.layers._sequence_layer import SequenceLayer


@serializable
class Decoder(SequenceLayer):
    """Runs a cell over given inputs (teacher forcing).

    Unless it is given, the first state is `tanh(W_s [m_0; m_{S-1}])`. That covers the first
    backward state that Bahdanau et al. 2015 use, and the last forward one. Masked steps are skipped
    wherever they are, and give zeros.

    Args:
        cell: A `ChoCell`, `BahdanauCell` or `LuongCell`. It does the arithmetic, so give a
            `dtype` to the cell; the decoder's own only casts the outputs.

    Call arguments:
        inputs: `(batch, target, width)`, usually the embedded previous tokens.
        memory: `(batch, source, any width)`.
        initial_state: `(batch, units)` tensors, bottom layer first: `h`, and then `c` for an LSTM.
        inputs_mask, memory_mask: True at real steps. Keras fills them in from upstream masks.
        return_attention_scores, return_attention_details: As for `Attention`.

    Returns:
        The cell's outputs, `(batch, target, units)`.
    """

    _MASKS = (("inputs", "inputs_mask"), ("memory", "memory_mask"))
    _PARTS = ("cell",)

    def __init__(self, cell: Cell, **kwargs: Any) -> None:
        if not isinstance(cell, Cell):
            raise InputError(
                f"`cell` must be a `ChoCell`, `BahdanauCell` or `LuongCell`. Received: {cell!r}"
            )
        super().__init__(**{"dtype": cell.dtype_policy, **kwargs})
        self.supports_masking = True
        self.cell = adopt(self, cell)

    @property
    def attention(self) -> Attention | None:
        """The layer whose weights are this decoder's alignments."""
        return self.cell.attention

    def build(
        self, inputs_shape: Shape, memory_shape: Shape, initial_state_shape: Nest = None
    ) -> None:
        _checks.width_of("inputs", inputs_shape, "batch, target, width")
        memory_width = _checks.width_of("memory", memory_shape, "batch, source, width")
        ensure_built(self.cell, inputs_shape, memory_shape)
        self.bridge_dense = None
        if initial_state_shape is None:
            width = self._state_count() * self.cell.units
            self.bridge_dense = dense(
                self, "bridge", 2 * memory_width, width, activation="tanh", use_bias=True
            )

    def call(
        self,
        inputs: Tensor,
        memory: Tensor,
        initial_state: Nest = None,
        inputs_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        return_attention_details: bool = False,
        training: bool = False,
    ) -> Any:
        self._check_arguments(inputs, memory, initial_state, inputs_mask, memory_mask)
        report = Report(self.attention, return_attention_scores, return_attention_details, training)
        cell, packing = self.cell, Packing(inputs_mask)
        inputs = packing.pack(inputs)
        prepared = self._prepare(memory, memory_mask)
        state = self._start(memory, memory_mask, prepared, initial_state=initial_state)
        lengths = count_real(boolean_mask(inputs, inputs_mask))
        noise = cell._draw_noise(prepared, lengths, ops.shape(inputs)[1]) if training else {}

        def step(index: Tensor, state: Nest, slices: Nest) -> Nest:
            features, state, trace = cell.step(slices[0], state, prepared, index, slices[1])
            return state, (features, report.select(trace))

        sequences = (cell.project_inputs(inputs, training), noise)
        dtypes = (cell.compute_dtype, report.dtypes)
        features, trace = _loops.scan(step, state, sequences, dtypes, training)
        outputs = ops.cast(cell.readout(features, inputs, training), self.compute_dtype)
        return report.results(*tree.map_structure(packing.unpack, (outputs, trace)))

    def _prepare(self, memory: Tensor, mask: Tensor | None) -> Nest:
        """The work that depends on the source alone, for `_start` and `_advance`."""
        return self.cell.prepare(memory, mask)

    def _start(
        self,
        memory: Tensor,
        mask: Tensor | None,
        prepared: Nest,
        beams: int = 1,
        initial_state: Nest = None,
    ) -> Nest:
        """The state before the first step, with `beams` adjacent rows for each sentence."""
        rnn = self._first_states(memory, mask, initial_state)
        if beams > 1:
            rnn = tree.map_structure(lambda x: merge_leading(ops.stack([x] * beams, axis=1)), rnn)
        return self.cell._initial_state(rnn, prepared, beams)

    def _project_inputs(self, inputs: Tensor) -> Nest:
        """The part of `_advance` that depends on each row of the inputs alone."""
        return self.cell.project_inputs(inputs, training=False)

    def _advance(
        self, inputs: Tensor, state: Nest, prepared: Nest, index: Tensor, projected: Nest = None
    ) -> tuple[Tensor, Tensor | None, Nest]:
        """One step of inference on `(batch * beams, width)` inputs.

        `projected` is `_project_inputs(inputs)`, if the caller has that already.

        Returns:
            The outputs; the weights, `(batch * beams, [heads], source)` or None; the next state.
        """
        projected = self._project_inputs(inputs) if projected is None else projected
        features, state, trace = self.cell.step(projected, state, prepared, index, {})
        return self.cell.readout(features, inputs, training=False), trace.get("weights"), state

    def _state_count(self) -> int:
        return sum(rnn.state_size for rnn in self.cell.stack)

    def _first_states(self, memory: Tensor, mask: Tensor | None, given: Nest) -> list[State]:
        flat: Sequence[Tensor]
        if given is not None:
            flat = tree.flatten(given)
        elif self.bridge_dense is not None:
            flat = ops.split(self.bridge_dense(memory_ends(memory, mask)), self._state_count(), -1)
        else:
            raise InputError("This decoder was built with `initial_state`, so it always needs one.")
        tensors = (ops.cast(x, self.cell.compute_dtype) for x in flat)
        return [tuple(next(tensors) for _ in range(rnn.state_size)) for rnn in self.cell.stack]

    def _check_arguments(
        self, inputs: Tensor, memory: Tensor, state: Nest, inputs_mask: Tensor, memory_mask: Tensor
    ) -> None:
        _checks.same_batch(inputs=inputs, memory=memory)
        _checks.mask_fits("inputs_mask", inputs_mask, inputs)
        _checks.mask_fits("memory_mask", memory_mask, memory)
        if state is None:
            return
        shapes = [tuple(x.shape) for x in tree.flatten(state)]
        if [shape[1:] for shape in shapes] != [(self.cell.units,)] * self._state_count():
            raise InputError(
                f"`initial_state` must be {self._state_count()} tensor(s) of the shape "
                f"(batch, {self.cell.units}): for each layer h, and then c if it is an LSTM. "
                f"Received: {shapes}"
            )
        for tensor in tree.flatten(state):
            _checks.same_batch(inputs=inputs, initial_state=tensor)

    def compute_output_spec(
        self,
        inputs: Tensor,
        memory: Tensor,
        initial_state: Nest = None,
        inputs_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        return_attention_details: bool = False,
        training: bool = False,
    ) -> Any:
        self._check_arguments(inputs, memory, initial_state, inputs_mask, memory_mask)
        report = Report(self.attention, return_attention_scores, return_attention_details)
        shape = self.compute_output_shape(inputs.shape)
        return report.specs(shape, self.compute_dtype, memory.shape[1])

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return (*inputs_shape[:-1], self.cell.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "cell": keras.saving.serialize_keras_object(self.cell)}
