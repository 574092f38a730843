"""The attention layer: a score, a window, and the masking that every pair of them shares."""

from typing import Any, NamedTuple

import keras
from keras import ops, tree

from keras_attention import scores, windows
from keras_attention._core import checks, names
from keras_attention._core.base_layers import (
    DropoutLayer,
    dropout_mask,
    weight_options,
)
from keras_attention._core.sublayers import adopt, ensure_built, inherited, serializable
from keras_attention._core.tensors import (
    MINUS_INFINITY,
    Nest,
    Packing,
    Shape,
    Tensor,
    boolean_mask,
    count_real,
    merge_leading,
    real_positions,
    zero_padding,
)
from keras_attention.errors import InputError
from keras_attention.layers._attention.candidates import (
    AllPositions,
    GatheredPositions,
    Memory,
    gathered_width,
    memory_of,
)
from keras_attention.layers._attention.heads import Heads
from keras_attention.layers._attention.report import Report, Trace
from keras_attention.layers._attention.sequences import attend_to_sequence
from keras_attention.layers._sequence_layer import SequenceLayer


class Attended(NamedTuple):
    """What `Attention.step` and `Attention.advance` return.

    Attributes:
        context: The weighted sum of the memory.
        state: The history for the next step; empty unless the score or window has one.
        trace: The `weights`, and the window's details, by name.
    """

    context: Tensor
    state: dict[str, Tensor]
    trace: Trace


def _part(owner: keras.Layer, name: str, value: Any, module: Any, classes: dict[str, str]) -> Any:
    if isinstance(value, getattr(module, name.title())):
        return adopt(owner, value)
    if not isinstance(value, str):
        raise InputError(
            f"`{name}` must be a name or an instance of `{name}s.{name.title()}`. "
            f"Received: {value!r}"
        )
    kind = getattr(module, classes[checks.one_of(name, value, classes)])
    # The policy's name, because a part without `get_config` can only save plain arguments.
    return adopt(owner, kind(dtype=owner.dtype_policy.name, name=name))


def allows_heads(part: scores.Score | windows.Window) -> bool:
    return part.allows_heads and not part.has_state


@serializable
class Attention(SequenceLayer, DropoutLayer):
    """`c = Σ_s a_s m_s`, where a score and a window give the weights `a`.

    Masked positions, masked queries and fully masked rows get weight exactly 0, wherever the
    padding is and whatever it holds.

    Args:
        score: A `scores.Score`, or one of `"dot"`, `"scaled_dot"`, `"general"`, `"additive"`
            (also `"concat"`), `"location"` and `"coverage"`.
        window: A `windows.Window`, or one of `"global"`, `"local_m"`, `"local_p"`, `"hard"` and
            `"monotonic"`.
        num_heads: If given, the query and memory are projected into this many heads, whose
            contexts are joined and projected again (Vaswani et al. 2017). It must divide the
            memory's width. The weights gain a head axis after the batch.
        dropout: The share of weights dropped in training. Returned weights are the undropped ones.
        seed: Makes the dropout repeatable.

    Call arguments:
        query: `(batch, target, width)`, or `(batch, width)` for one step.
        memory: `(batch, source, any width)`.
        query_mask, memory_mask: True at real steps. Keras fills them in from upstream masks.
        return_attention_scores: Also return the weights, `(batch, target, source)` float32.
        return_attention_details: Also return a dict of `(batch, target)` tensors: `centre` from a
            local window; `log_probability` and `entropy` from a hard one.

    Returns:
        The context, `(batch, target, memory width)`. A query without a target axis gives results
        without one.
    """

    _MASKS = (("query", "query_mask"), ("memory", "memory_mask"))
    _PARTS = ("score", "window")

    def __init__(
        self,
        score: str | scores.Score = "general",
        window: str | windows.Window = "global",
        num_heads: int | None = None,
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dropout=dropout, seed=seed, **kwargs)
        self.supports_masking = True
        self.score = _part(self, "score", score, scores, names.SCORES)
        self.window = _part(self, "window", window, windows, names.WINDOWS)
        self.num_heads = checks.optional_whole_number("num_heads", num_heads)
        self.heads = None
        if self.num_heads:
            self._check_heads_apply()
            self.heads = Heads(self.num_heads, **inherited(self), name="heads")

    def _check_heads_apply(self) -> None:
        for part in (self.score, self.window):
            if not allows_heads(part):
                raise InputError(
                    "`num_heads` needs a dot, scaled dot, general or additive score, and a global "
                    f"or local window. Received: {type(part).__name__}"
                )

    def build(self, query_shape: Shape, memory_shape: Shape) -> None:
        query_width = checks.width_of("query", query_shape, "batch, target, width", "batch, width")
        memory_width = checks.width_of("memory", memory_shape, "batch, source, width")
        with weight_options(self):
            if self.heads:
                self.heads.build((None, None, query_width), memory_shape)
                query_width = memory_width = self.heads.head_width
            ensure_built(self.score, (None, None, query_width), (None, None, memory_width))
            ensure_built(self.window, (None, None, query_width))

    def call(
        self,
        query: Tensor,
        memory: Tensor,
        query_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        return_attention_details: bool = False,
        training: bool = False,
    ) -> Any:
        self._check_sequences(query, memory, query_mask, memory_mask)
        report = Report([self], return_attention_scores, return_attention_details, training)
        one_step = len(query.shape) == 2
        if one_step:
            query = ops.expand_dims(query, 1)
            query_mask = None if query_mask is None else ops.expand_dims(query_mask, 1)
        packing = Packing(query_mask)
        prepared = self.prepare(memory, memory_mask)
        lengths = count_real(boolean_mask(query, query_mask))
        noise = self.draw_noise(prepared, ops.shape(query)[1], lengths) if training else None
        packed = attend_to_sequence(self, packing.pack(query), prepared, noise, report)
        results = tree.map_structure(packing.unpack, packed)
        if one_step:
            results = tree.map_structure(lambda x: ops.squeeze(x, 1), results)
        return report.results(*results)

    def prepare(self, memory: Tensor, mask: Tensor | None = None) -> Memory:
        """Do the work that depends on the source alone, for any number of calls to `step`."""
        mask = boolean_mask(memory, mask)
        values = keyed = zero_padding(ops.cast(memory, self.compute_dtype), mask)
        if self.heads:
            keyed, values = self.heads.split_memory(values)
            mask = self.heads.repeat(mask)
        return memory_of(values, self.score.keys(keyed, real_positions(mask)), mask)

    def initial_state(self, memory: Memory, beams: int) -> dict[str, Tensor]:
        """The history before the first step: `(batch, beams, source)` tensors, often none."""
        return {name: ops.stack([x] * beams, 1) for name, x in self.start(memory.mask).items()}

    def draw_noise(
        self, memory: Memory, target: Any, lengths: Tensor | None = None
    ) -> dict[str, Tensor]:
        """What `target` training steps need beyond their queries, with those steps on axis 1.

        That is the random numbers, and the diagonal towards which a learned centre is pulled.
        `lengths` counts each row's real steps, `(batch,)`; by default all are real.
        """
        rows, source = ops.shape(memory.mask)
        width = gathered_width(self.window, memory)
        shape = (rows, target, source if width is None else width)
        noise = {"window": self.window.draw_noise(shape)}
        if self.dropout:
            noise["dropout"] = dropout_mask(self, shape, "float32")
        if self.window.guided:
            if lengths is not None:
                lengths = ops.expand_dims(ops.maximum(lengths, 1), 1)
                lengths = self.heads.repeat(lengths) if self.heads else lengths
            noise["diagonal"] = _diagonal(target, target if lengths is None else lengths, memory)
        return {name: value for name, value in noise.items() if value is not None}

    def step(
        self,
        query: Tensor,
        memory: Memory,
        steps: Tensor,
        state: dict[str, Tensor],
        noise: dict[str, Tensor],
    ) -> Attended:
        """Attend with queries that do not depend on each other: whole sequences, or beams.

        Args:
            query: `(batch, target, width)`.
            memory: From `prepare`.
            steps: The queries' target positions: one number, or `(target,)`.
            state: From `initial_state`, or from the previous step.
            noise: These queries' part of `draw_noise`; empty outside training.
        """
        query = ops.cast(query, self.compute_dtype)
        if self.heads:
            query = self.heads.split_query(query)
        steps = ops.broadcast_to(ops.cast(steps, "int32"), ops.shape(query)[:2])
        candidates, mask, centre = self._locate(query, memory, steps, noise.get("diagonal"))
        history = {name: candidates.select(value) for name, value in state.items()}

        score_state = [history["score"]] if self.score.has_state else []
        raw = ops.cast(candidates.score(self.score, query, *score_state), "float32")
        mask = ops.logical_and(mask, ops.not_equal(raw, MINUS_INFINITY))
        raw = ops.where(mask, raw, 0.0)
        view = windows.View(
            mask=mask,
            positions=candidates.positions,
            steps=ops.expand_dims(steps, -1),
            lengths=ops.expand_dims(memory.lengths, -1),
            centre=centre,
            state=history.get("window"),
            noise=noise.get("window"),
        )
        weights = ops.where(mask, self.window.weigh(raw, view), 0.0)

        kept = weights * noise["dropout"] if "dropout" in noise else weights
        context = candidates.context(ops.cast(kept, self.compute_dtype))
        trace = {"weights": candidates.spread(weights), **self.window.details(raw, weights, view)}
        state = dict(state)
        if self.score.has_state:
            state["score"] = self.score.next_state(state["score"], trace["weights"])
        if self.window.has_state:
            state["window"] = self.window.next_state(state["window"], trace["weights"], view)
        if self.heads:
            context, trace = self.heads.join(context), tree.map_structure(self.heads.unfold, trace)
        return Attended(context, state, trace)

    def start(self, mask: Tensor) -> dict[str, Tensor]:
        """The history before the first `advance`, given the memory's mask. It is often empty."""
        parts = {"score": self.score, "window": self.window}
        return {name: ops.zeros_like(mask, "float32") for name, x in parts.items() if x.has_state}

    def advance(
        self, query: Tensor, memory: Memory, index: Tensor, state: Nest, noise: Nest = None
    ) -> Attended:
        """One step of a decoder: `step`, with no target axis in the arguments and results.

        Args:
            query: `(rows, width)`, with equally many adjacent rows for each sentence of `memory`.
                They go on the target axis, so that the memory is never repeated.
            memory: From `prepare`.
            index: The number of the step.
            state: From `start`, or from the previous step.
            noise: This step's part of `draw_noise`; None outside training.
        """
        batch = ops.shape(memory.mask)[0]
        if self.num_heads:
            batch //= self.num_heads
        query, state = tree.map_structure(
            lambda x: ops.reshape(x, (batch, -1, ops.shape(x)[-1])), (query, state)
        )
        noise = tree.map_structure(lambda x: ops.expand_dims(x, 1), noise or {})
        attended = self.step(query, memory, index, state, noise)
        return Attended(*tree.map_structure(merge_leading, tuple(attended)))

    def _locate(
        self, query: Tensor, memory: Memory, steps: Tensor, diagonal: Tensor | None
    ) -> tuple[AllPositions | GatheredPositions, Tensor, Tensor | None]:
        """The positions to score, which of them may get weight, and a local window's centre."""
        candidates: AllPositions | GatheredPositions = AllPositions(memory)
        if not self.window.is_local:
            return candidates, candidates.mask, None
        if diagonal is None:
            centre = self.window.centre(query, steps, memory.lengths)
        else:
            centre = self.window.guided_centre(query, steps, memory.lengths, diagonal[..., 0])
        centre = ops.cast(centre, "float32")
        middle = ops.minimum(ops.cast(ops.floor(centre), "int32"), memory.lengths - 1)
        middle = ops.expand_dims(middle, -1)
        width = gathered_width(self.window, memory)
        if width is not None:
            candidates = GatheredPositions(memory, middle - self.window.radius, width)
        near = ops.abs(candidates.positions - middle) <= self.window.radius
        return candidates, ops.logical_and(candidates.mask, near), ops.expand_dims(centre, -1)

    def compute_output_spec(
        self,
        query: Tensor,
        memory: Tensor,
        query_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        return_attention_details: bool = False,
        training: bool = False,
    ) -> Any:
        self._check_sequences(query, memory, query_mask, memory_mask)
        report = Report([self], return_attention_scores, return_attention_details)
        shape = self.compute_output_shape(query.shape, memory.shape)
        return report.specs(shape, self.compute_dtype, memory)

    def compute_output_shape(self, query_shape: Shape, memory_shape: Shape) -> Shape:
        return (*query_shape[:-1], memory_shape[-1])

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "score": keras.saving.serialize_keras_object(self.score),
            "window": keras.saving.serialize_keras_object(self.window),
            "num_heads": self.num_heads,
        }


def _diagonal(target: Any, lengths: Any, memory: Memory) -> Tensor:
    """`S (t + 1/2) / T`: `(rows, target, 1)`."""
    ratio = ops.cast(memory.lengths, "float32") / ops.cast(lengths, "float32")
    return ops.expand_dims((ops.cast(ops.arange(target), "float32") + 0.5) * ratio, -1)


def check_attention(owner: keras.Layer, attention: Any) -> Attention:
    if not isinstance(attention, Attention):
        raise InputError(
            "`attention` must be a `keras_attention.layers.Attention`, or one of its presets. "
            f"Received: {attention!r}"
        )
    return adopt(owner, attention)
