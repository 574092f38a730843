"""The attention layer: a score, a window, and the masking that every pair of them shares."""

from typing import Any, NamedTuple

import keras
from keras import ops, tree

from keras_attention import _checks, _loops, scores, windows
from keras_attention._tensors import (
    MINUS_INFINITY,
    Nest,
    Packing,
    Shape,
    Tensor,
    adopt,
    boolean_mask,
    count_real,
    dropout_scale,
    ensure_built,
    inherited,
    merge_leading,
    real_positions,
    serializable,
    zero_padding,
)
from keras_attention.errors import InputError
from keras_attention.layers._candidates import AllPositions, GatheredPositions, Memory
from keras_attention.layers._chunks import in_chunks
from keras_attention.layers._heads import Heads
from keras_attention.layers._report import Report, Trace
from keras_attention.layers._sequence_layer import SequenceLayer

_GATHER_FROM = 4
"""A source of at most this many windows is cheaper to score whole than to gather from."""


class Attended(NamedTuple):
    context: Tensor
    state: dict[str, Tensor]
    trace: Trace


def _part(owner: keras.Layer, name: str, value: Any, base: type, by_name: dict[str, Any]) -> Any:
    if isinstance(value, base):
        return adopt(owner, value)
    if not isinstance(value, str):
        raise InputError(
            f"`{name}` must be a name or an instance of `{name}s.{base.__name__}`. "
            f"Received: {value!r}"
        )
    kind = by_name[_checks.one_of(name, value, by_name)]
    # The policy's name, because a part without `get_config` can only save plain arguments.
    return adopt(owner, kind(dtype=owner.dtype_policy.name, name=name))


def allows_heads(part: scores.Score | windows.Window) -> bool:
    return not (part.has_state or isinstance(part, scores.Location | windows.Hard))


@serializable
class Attention(SequenceLayer):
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
        super().__init__(**kwargs)
        self.supports_masking = True
        self.score = _part(self, "score", score, scores.Score, scores._BY_NAME)
        self.window = _part(self, "window", window, windows.Window, windows._BY_NAME)
        self.num_heads = _checks.optional_whole_number("num_heads", num_heads)
        self.dropout = _checks.rate("dropout", dropout)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed) if self.dropout else None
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
        query_width = _checks.width_of("query", query_shape, "batch, target, width", "batch, width")
        memory_width = _checks.width_of("memory", memory_shape, "batch, source, width")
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
        _check_arguments(query, memory, query_mask, memory_mask)
        report = Report(self, return_attention_scores, return_attention_details, training)
        one_step = len(query.shape) == 2
        if one_step:
            query = ops.expand_dims(query, 1)
            query_mask = None if query_mask is None else ops.expand_dims(query_mask, 1)
        packing = Packing(query_mask)
        prepared = self.prepare(memory, memory_mask)
        lengths = count_real(boolean_mask(query, query_mask))
        packed = self._run(packing.pack(query), lengths, prepared, report, training)
        results = tree.map_structure(packing.unpack, packed)
        if one_step:
            results = tree.map_structure(lambda x: ops.squeeze(x, 1), results)
        return report.results(*results)

    def _run(
        self, query: Tensor, lengths: Tensor, memory: Memory, report: Report, training: bool
    ) -> Nest:
        target = ops.shape(query)[1]
        noise = self.draw_noise(memory, target, lengths) if training else {}
        state = self.initial_state(memory, 1)
        dtypes = (self.compute_dtype, report.dtypes)

        def attend(steps: Tensor, queries: Nest) -> Nest:
            context, _, trace = self.step(queries[0], memory, steps, {}, queries[1])
            return context, report.select(trace)

        if not state and isinstance(self.score, scores.Additive):
            rows, source, units = ops.shape(memory.keys)
            width = self._gathered_width(memory)
            numbers = rows * (source if width is None else width) * units
            return in_chunks(attend, (query, noise), numbers, dtypes, training)
        if not state:
            return attend(ops.arange(target), (query, noise))

        def one_step(index: Tensor, state: Nest, slices: Nest) -> Nest:
            query, noise = tree.map_structure(lambda x: ops.expand_dims(x, 1), slices)
            context, state, trace = self.step(query, memory, index, state, noise)
            outputs = (context, report.select(trace))
            return state, tree.map_structure(lambda x: ops.squeeze(x, 1), outputs)

        return _loops.scan(one_step, state, (query, noise), dtypes, training)

    def prepare(self, memory: Tensor, mask: Tensor | None = None) -> Memory:
        """Do the work that depends on the source alone, for any number of calls to `step`."""
        mask = boolean_mask(memory, mask)
        values = keyed = zero_padding(ops.cast(memory, self.compute_dtype), mask)
        if self.heads:
            keyed, values = self.heads.split_memory(values)
            mask = self.heads.repeat(mask)
        return Memory.of(values, self.score.keys(keyed, real_positions(mask)), mask)

    def initial_state(self, memory: Memory, beams: int) -> dict[str, Tensor]:
        """The history before the first step: `(batch, beams, source)` tensors, often none."""
        batch, source = ops.shape(memory.mask)
        parts = {"score": self.score, "window": self.window}
        return {
            name: ops.zeros((batch, beams, source), "float32")
            for name, part in parts.items()
            if part.has_state
        }

    def draw_noise(
        self, memory: Memory, target: Any, lengths: Tensor | None = None
    ) -> dict[str, Tensor]:
        """What `target` training steps need beyond their queries, with those steps on axis 1.

        That is the random numbers, and the diagonal towards which a learned centre is pulled.
        `lengths` counts each row's real steps, `(batch,)`; by default all are real.
        """
        rows, source = ops.shape(memory.mask)
        width = self._gathered_width(memory)
        shape = (rows, target, source if width is None else width)
        noise = {"window": self.window.draw_noise(shape)}
        if self.dropout:
            noise["dropout"] = dropout_scale(shape, self.dropout, self.seed_generator, "float32")
        if isinstance(self.window, windows.Local) and self.window.guided:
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

    def _step_rows(
        self, query: Tensor, memory: Memory, index: Tensor, state: Nest, noise: Nest
    ) -> Attended:
        """`step`, with one row for each beam of each sentence in the query, state and results.

        The beams go on the target axis, so that the memory is never tiled.
        """
        batch = ops.shape(memory.mask)[0]
        if self.num_heads:
            batch //= self.num_heads
        query, state = tree.map_structure(
            lambda x: ops.reshape(x, (batch, -1, ops.shape(x)[-1])), (query, state)
        )
        noise = tree.map_structure(lambda x: ops.expand_dims(x, 1), noise)
        attended = self.step(query, memory, index, state, noise)
        return Attended(*tree.map_structure(merge_leading, tuple(attended)))

    def _locate(
        self, query: Tensor, memory: Memory, steps: Tensor, diagonal: Tensor | None
    ) -> tuple[AllPositions | GatheredPositions, Tensor, Tensor | None]:
        """The positions to score, which of them may get weight, and a local window's centre."""
        candidates: AllPositions | GatheredPositions = AllPositions(memory)
        if not isinstance(self.window, windows.Local):
            return candidates, candidates.mask, None
        if diagonal is None:
            centre = self.window.centre(query, steps, memory.lengths)
        else:
            centre = self.window.guided_centre(query, steps, memory.lengths, diagonal[..., 0])
        centre = ops.cast(centre, "float32")
        middle = ops.minimum(ops.cast(ops.floor(centre), "int32"), memory.lengths - 1)
        middle = ops.expand_dims(middle, -1)
        width = self._gathered_width(memory)
        if width is not None:
            candidates = GatheredPositions(memory, middle - self.window.radius, width)
        near = ops.abs(candidates.positions - middle) <= self.window.radius
        return candidates, ops.logical_and(candidates.mask, near), ops.expand_dims(centre, -1)

    def _gathered_width(self, memory: Memory) -> Any:
        """How many positions each query gathers; None where the whole source is scored."""
        if not isinstance(self.window, windows.Local):
            return None
        width, source = 2 * self.window.radius + 1, ops.shape(memory.mask)[1]
        if isinstance(source, int):
            return width if source > _GATHER_FROM * width else None
        return ops.minimum(source, width)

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
        _check_arguments(query, memory, query_mask, memory_mask)
        report = Report(self, return_attention_scores, return_attention_details)
        shape = self.compute_output_shape(query.shape, memory.shape)
        return report.specs(shape, self.compute_dtype, memory.shape[1])

    def compute_output_shape(self, query_shape: Shape, memory_shape: Shape) -> Shape:
        return (*query_shape[:-1], memory_shape[-1])

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "score": keras.saving.serialize_keras_object(self.score),
            "window": keras.saving.serialize_keras_object(self.window),
            "num_heads": self.num_heads,
            "dropout": self.dropout,
            "seed": self.seed,
        }


def _diagonal(target: Any, lengths: Any, memory: Memory) -> Tensor:
    """`S (t + 1/2) / T`: `(rows, target, 1)`."""
    ratio = ops.cast(memory.lengths, "float32") / ops.cast(lengths, "float32")
    return ops.expand_dims((ops.cast(ops.arange(target), "float32") + 0.5) * ratio, -1)


def _check_arguments(
    query: Tensor, memory: Tensor, query_mask: Tensor | None, memory_mask: Tensor | None
) -> None:
    _checks.same_batch(query=query, memory=memory)
    _checks.mask_fits("query_mask", query_mask, query)
    _checks.mask_fits("memory_mask", memory_mask, memory)
