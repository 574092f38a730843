"""The transformer's decoder: a whole target at once, or one cached step at a time for search."""

from typing import Any

import keras
from keras import ops, tree

from keras_attention import _checks
from keras_attention._tensors import (
    Nest,
    Packing,
    Shape,
    Tensor,
    adopt,
    boolean_mask,
    count_real,
    inherited,
    merge_leading,
    serializable,
)
from keras_attention.errors import InputError
from keras_attention.layers._attention import Attention
from keras_attention.layers._candidates import Memory
from keras_attention.layers._report import Report
from keras_attention.layers._transformer_blocks import MemoryReader
from keras_attention.layers._transformer_encoder import Transformer

_SUMMED_OVER_LAYERS = ("log_probability", "entropy")
"""Every layer makes a hard choice, and REINFORCE needs the probability of them all."""


@serializable
class TransformerDecoder(Transformer):
    """The decoder of Vaswani et al. 2017, with the norms first (Xiong et al. 2020).

        x_t = inputs_t + sinusoids(t)             a matrix comes first if the widths differ
        x = x + MultiHeadAttention(norm(x))       each layer; step t reads the steps up to t
        x = x + attention(norm(x), memory)        each layer
        x = x + W_2 relu(W_1 norm(x))             each layer
        outputs = norm(x)

    `t` counts real steps only and has no upper limit. Masked steps are skipped wherever they are,
    and give zeros. In `models.Seq2Seq`, a search computes the keys and values of each step, and of
    the memory, only once.

    Args:
        units: The width of the states and the output.
        num_layers: How many layers are stacked.
        num_heads: Heads of the self-attention. It must divide `units`.
        feed_forward_units: The width of `W_1`'s output. Defaults to twice `units`.
        attention: Any `Attention`. The last layer reads the memory with it, and each other layer
            with a fresh copy. One without heads gets a matrix before and after it. Defaults to
            the scaled dot score with `num_heads` heads.
        dropout: The share of the inputs, and of each branch's output, dropped in training.
        seed: Makes the dropout repeatable.

    Call arguments:
        inputs: `(batch, target, any width)`, usually the embedded previous tokens.
        memory: `(batch, source, any width)`.
        inputs_mask, memory_mask: True at real steps. Keras fills them in from upstream masks.
        return_attention_scores, return_attention_details: As for `Attention`, from the last layer.
            A hard window's `log_probability` and `entropy` are summed over the layers.

    Returns:
        `(batch, target, units)`.
    """

    _MASKS = (("inputs", "inputs_mask"), ("memory", "memory_mask"))
    _PARTS = ("attention",)

    def __init__(
        self,
        units: int,
        num_layers: int = 1,
        num_heads: int = 4,
        feed_forward_units: int | None = None,
        attention: Attention | None = None,
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, num_layers, num_heads, feed_forward_units, dropout, seed, **kwargs)
        if attention is None:
            attention = Attention(
                "scaled_dot", num_heads=num_heads, dtype=self.dtype_policy, name="attention"
            )
        if not isinstance(attention, Attention):
            raise InputError(
                "`attention` must be a `keras_attention.layers.Attention`, or one of its presets. "
                f"Received: {attention!r}"
            )
        self.attention = adopt(self, attention)

    def build(self, inputs_shape: Shape, memory_shape: Shape) -> None:
        self._build_stack(_checks.width_of("inputs", inputs_shape, "batch, target, width"))
        _checks.width_of("memory", memory_shape, "batch, source, width")
        copies = [_copy(self.attention, number) for number in range(1, self.num_layers)]
        self.readers = [
            MemoryReader(attention, **inherited(self), name=f"reader_{depth}")
            for depth, attention in enumerate([*copies, self.attention])
        ]
        for reader in self.readers:
            reader.build((None, None, self.units), memory_shape)

    def call(
        self,
        inputs: Tensor,
        memory: Tensor,
        inputs_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        return_attention_details: bool = False,
        training: bool = False,
    ) -> Any:
        _check_arguments(inputs, memory, inputs_mask, memory_mask)
        report = Report(self.attention, return_attention_scores, return_attention_details, training)
        packing = Packing(inputs_mask)  # with the padding last, the causal mask hides it too
        states = self._enter(packing.pack(inputs), ops.arange(ops.shape(inputs)[1]), training)
        prepared, traces = self._prepare(memory, memory_mask), []
        lengths = count_real(boolean_mask(inputs, inputs_mask))
        for block, reader, source in zip(self.blocks, self.readers, prepared, strict=True):
            attended, _ = block.attend_to_self(states, use_causal_mask=True)
            states = states + self._drop(attended, training)
            query = reader.query(states)
            context, trace = reader.attention._run(query, lengths, source, report, training)
            states = states + self._drop(reader.absorb(context), training)
            states = states + self._drop(block.feed_forward(states), training)
            traces.append(trace)
        trace = {
            name: sum(x[name] for x in traces) if name in _SUMMED_OVER_LAYERS else last
            for name, last in traces[-1].items()
        }
        outputs = self.output_norm(states)
        return report.results(*tree.map_structure(packing.unpack, (outputs, trace)))

    def _prepare(self, memory: Tensor, mask: Tensor | None) -> list[Memory]:
        """The work that depends on the source alone, for `_start` and `_advance`."""
        return [reader.attention.prepare(memory, mask) for reader in self.readers]

    def _start(
        self, memory: Tensor, mask: Tensor | None, prepared: list[Memory], beams: int = 1
    ) -> Nest:
        """The state before the first step, with `beams` adjacent rows for each sentence."""
        rows = ops.shape(memory)[0] * beams
        return [
            (
                block.self_attention.empty_cache(rows),
                tree.map_structure(merge_leading, reader.attention.initial_state(source, beams)),
            )
            for block, reader, source in zip(self.blocks, self.readers, prepared, strict=True)
        ]

    def _project_inputs(self, inputs: Tensor) -> Nest:
        """As for `Decoder`, but nothing: all of a step's work depends on its position too."""
        return ()

    def _advance(
        self,
        inputs: Tensor,
        state: Nest,
        prepared: list[Memory],
        index: Tensor,
        projected: Nest = None,
    ) -> tuple[Tensor, Tensor, Nest]:
        """One step of inference on `(batch * beams, width)` inputs.

        Returns:
            The outputs; the weights, `(batch * beams, [heads], source)`; the next state.
        """
        states, next_state = self._enter(ops.expand_dims(inputs, 1), index, training=False), []
        for block, reader, source, (cache, history) in zip(
            self.blocks, self.readers, prepared, state, strict=True
        ):
            attended, cache = block.self_attention.step(block.self_norm(states), cache)
            states = states + attended
            query = ops.squeeze(reader.query(states), 1)
            context, history, trace = reader.attention._step_rows(query, source, index, history, {})
            states = states + ops.expand_dims(reader.absorb(context), 1)
            states = states + block.feed_forward(states)
            next_state.append((cache, history))
        return ops.squeeze(self.output_norm(states), 1), trace["weights"], next_state

    def compute_output_spec(
        self,
        inputs: Tensor,
        memory: Tensor,
        inputs_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        return_attention_details: bool = False,
        training: bool = False,
    ) -> Any:
        _check_arguments(inputs, memory, inputs_mask, memory_mask)
        report = Report(self.attention, return_attention_scores, return_attention_details)
        shape = self.compute_output_shape(inputs.shape)
        return report.specs(shape, self.compute_dtype, memory.shape[1])

    def get_config(self) -> dict[str, Any]:
        attention = keras.saving.serialize_keras_object(self.attention)
        return {**super().get_config(), "attention": attention}


def _copy(attention: Attention, number: int) -> Attention:
    """The same mechanism, with weights and random numbers of its own."""

    def other_seed(seed: int | None) -> int | None:
        return None if seed is None else seed + number

    def copy_part(part: keras.Layer) -> keras.Layer:
        # Not through `keras.saving`, which knows only registered classes.
        config = part.get_config()
        if "seed" in config:
            config["seed"] = other_seed(config["seed"])
        return type(part).from_config(config)

    return Attention(
        copy_part(attention.score),
        copy_part(attention.window),
        attention.num_heads,
        attention.dropout,
        other_seed(attention.seed),
        **inherited(attention),
        name=attention.name,
    )


def _check_arguments(
    inputs: Tensor, memory: Tensor, inputs_mask: Tensor | None, memory_mask: Tensor | None
) -> None:
    _checks.same_batch(inputs=inputs, memory=memory)
    _checks.mask_fits("inputs_mask", inputs_mask, inputs)
    _checks.mask_fits("memory_mask", memory_mask, memory)
