"""The one decoding loop. A strategy only says which continuations to keep.

For one sentence, a step's time goes to the number of its operations more than to their size. So
an option that is not in use adds none, and whatever all steps share is computed before the loop.
"""

import dataclasses
import random
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from keras import ops

from keras_attention import _checks, _ids, _loops
from keras_attention._tensors import MINUS_INFINITY, Nest, Tensor, count_real, merge_leading
from keras_attention.errors import InputError
from keras_attention.search._constraints import ban_repeats, bans, coverage_term
from keras_attention.search._problem import Problem, take_shares
from keras_attention.search._result import Found

SEEDS = 2**31
_DROP_ONE_IN = 4
_ABOVE_ALL = 1.0  # no log-probability is

_Rules = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From log-probabilities, the ids so far and the step's index, to those of the allowed tokens."""


class _Beams(NamedTuple):
    """Everything that moves with a hypothesis. Axis 0 is the rows."""

    ids: Tensor  # (rows, longest allowed)
    last: Tensor
    log_probabilities: Tensor  # (rows, 1)
    lengths: Tensor  # (rows, 1): the longest allowed, until the hypothesis ends
    cut: Tensor  # (rows, 1): whether the limit ended it
    coverage: Nest  # (rows, source); empty without a coverage penalty
    state: Nest


class _Sentences(NamedTuple):
    """Everything that a sentence's beams share."""

    numbers: Tensor  # where each one stands in the caller's batch
    source_mask: Tensor
    context: Nest


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search:
    """The settings that every search has. Lengths count the end id.

    A sentence's result does not depend on the rest of its batch, and a blank source gives the end
    id alone.

    Args:
        n_best: How many hypotheses are returned for each sentence.
        length_penalty: Hypotheses are ranked by `log P / length ** length_penalty`. 0 ranks by
            probability, which favours short ones.
        coverage_penalty: Adds this times `Σ_s log(min(Σ_t a_ts, 1))` to the score, against
            hypotheses that skip part of the source (Wu et al. 2016, equation 14).
        min_length: No hypothesis ends sooner.
        max_length: Every hypothesis is ended here, and is then marked as truncated. Defaults to 3
            source lengths plus the model's `length_margin`.
        no_repeat_ngram: If given, no run of this many tokens occurs twice in a hypothesis.
    """

    n_best: int = 1
    length_penalty: float = 1.0
    coverage_penalty: float = 0.0
    min_length: int = 1
    max_length: int | None = None
    no_repeat_ngram: int | None = None

    _INDEPENDENT_ROWS: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._check("n_best", _checks.whole_number)
        self._check("length_penalty", _checks.non_negative)
        self._check("coverage_penalty", _checks.non_negative)
        self._check("min_length", _checks.whole_number)
        self._check("max_length", _checks.optional_whole_number)
        self._check("no_repeat_ngram", _checks.optional_whole_number)
        if self.max_length is not None and self.max_length < self.min_length:
            raise InputError(
                f"`max_length` must be at least `min_length`, {self.min_length}. "
                f"Received: {self.max_length}"
            )
        if self.n_best > self._rows:
            raise InputError(
                f"`n_best` must be at most the beam's width, {self._rows}. Received: {self.n_best}"
            )

    def _check(self, name: str, check: Nest) -> None:
        object.__setattr__(self, name, check(name, getattr(self, name)))

    @property
    def _rows(self) -> int:
        """How many hypotheses each sentence has at a time."""
        raise NotImplementedError("Use `search.Greedy`, `search.Beam` or `search.Sample`.")

    def _propose(self, log_probabilities: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's candidate tokens, `(rows, n)`: their log-probabilities, and their ids."""
        raise NotImplementedError

    @property
    def _fixed_seed(self) -> int | None:
        """None if each call needs a new one."""
        return 0

    def _draw_seed(self) -> int:
        return random.randrange(SEEDS) if self._fixed_seed is None else self._fixed_seed

    def _run(self, problem: Problem, seed: Tensor, with_alignments: bool) -> Found:
        limits = self._limits(problem)
        batch, longest = ops.shape(limits)[0], ops.max(limits, initial=1)
        sentences = _Sentences(
            ops.arange(batch, dtype="int32"), problem.source_mask, problem.context
        )
        allow = self._rules(problem)
        best = (
            ops.zeros((batch, self.n_best, longest), "int32"),
            ops.zeros((batch, self.n_best), "int32"),
            ops.zeros((batch, self.n_best), "float32"),
            ops.zeros((batch, self.n_best), "int32"),
        )

        def advance_until_some_are_done(carried: Nest) -> Nest:
            index, beams, sentences, best = carried
            count = ops.shape(sentences.numbers)[0]
            # Dropping the sentences that are done copies all the others, so it waits for many.
            enough = count - 1 - count // _DROP_ONE_IN if _loops.RESHAPING_IS_CHEAP else 0

            @_loops.fused
            def advance(inner: Nest) -> Nest:
                index, beams, _ = inner
                beams = self._advance(problem, allow, index, beams, sentences.context, seed)
                return index + 1, beams, self._hopeful(beams, sentences, index + 1)

            index, beams, hopeful = _loops.while_loop(
                lambda inner: ops.sum(inner[2]) > enough,
                advance,
                (index, beams, ops.ones_like(sentences.numbers)),
            )
            places = ops.expand_dims(sentences.numbers, 1)
            best = tuple(
                ops.scatter_update(whole, places, part)
                for whole, part in zip(best, self._best(beams, sentences, index), strict=True)
            )
            left = ops.cast(ops.nonzero(hopeful)[0], "int32")
            return index, *take_shares((beams, sentences), left, count), best

        *_, (ids, lengths, scores, cut) = _loops.while_loop(
            lambda carried: ops.shape(carried[2].numbers)[0] > 0,
            advance_until_some_are_done,
            (ops.zeros((), "int32"), self._first_beams(problem, limits, longest), sentences, best),
        )
        ids = ids[:, :, : ops.max(lengths, initial=1)]
        alignments = _replay(problem, ids, self.n_best) if with_alignments else None
        is_blank = ops.logical_not(ops.any(problem.source_mask, axis=1, keepdims=True))
        return Found(ids, lengths, scores, alignments, ops.where(is_blank, 0, cut) > 0)

    def _limits(self, problem: Problem) -> Tensor:
        lengths = count_real(problem.source_mask)
        limits = self.max_length or ops.maximum(problem.default_limits, self.min_length)
        return ops.cast(ops.where(lengths > 0, limits, 1), "int32")

    def _rules(self, problem: Problem) -> _Rules:
        never = bans(problem.vocab_size, _ids.PADDING, *{problem.start_id} - {problem.end_id})
        not_yet = bans(problem.vocab_size, problem.end_id)

        def allow(log_probabilities: Tensor, ids: Tensor, index: Tensor) -> Tensor:
            banned = never
            if self.min_length > 1:
                banned = ops.where(index + 1 < self.min_length, never + not_yet, never)
            if self.no_repeat_ngram:
                return ban_repeats(log_probabilities + banned, ids, index, self.no_repeat_ngram)
            return log_probabilities + banned

        return allow

    def _first_beams(self, problem: Problem, limits: Tensor, longest: Tensor) -> _Beams:
        batch, source = ops.shape(problem.source_mask)
        rows = batch * self._rows
        # A beam starts as one hypothesis; copies of it would only fill the beam with duplicates.
        alive = ops.logical_or(ops.equal(ops.arange(rows) % self._rows, 0), self._INDEPENDENT_ROWS)
        return _Beams(
            ids=ops.zeros((rows, longest), "int32"),
            last=ops.zeros((rows,), "int32") + problem.start_id,
            log_probabilities=_column(ops.cast(ops.where(alive, 0.0, MINUS_INFINITY), "float32")),
            lengths=_column(ops.stack([limits] * self._rows, axis=1)),
            cut=ops.zeros((rows, 1), "bool"),
            coverage=ops.zeros((rows, source), "float32") if self.coverage_penalty else (),
            state=problem.start(self._rows),
        )

    def _advance(
        self,
        problem: Problem,
        allow: _Rules,
        index: Tensor,
        beams: _Beams,
        context: Nest,
        seed: Tensor,
    ) -> _Beams:
        logits, weights, state = problem.step(beams.last, beams.state, context, index)
        finished, beams = beams.lengths <= index, beams._replace(state=state)
        if self.coverage_penalty:
            if weights is None:
                raise InputError("`coverage_penalty` needs a model with attention.")
            beams = beams._replace(coverage=beams.coverage + ops.where(finished, 0.0, weights))

        log_probabilities = ops.log_softmax(ops.cast(logits, "float32"), axis=-1)
        allowed = allow(log_probabilities, beams.ids, index)
        gains, tokens = self._propose(allowed, ops.stack([seed, index]))

        # A row that must stop has one continuation, the end id. For a finished row, that is free.
        forced, end, tokens = beams.lengths <= index + 1, problem.end_id, ops.cast(tokens, "int32")
        cut = ops.logical_and(forced, ops.not_equal(tokens[:, :1], end))
        beams = beams._replace(cut=ops.where(finished, beams.cut, cut))
        if self.no_repeat_ngram:
            forced = ops.logical_or(forced, ops.equal(gains[:, :1], MINUS_INFINITY))
        only_first = ops.array([0] + [MINUS_INFINITY] * (gains.shape[1] - 1), "float32")
        ending = ops.where(finished, 0.0, log_probabilities[:, end : end + 1])
        totals = beams.log_probabilities + ops.where(forced, ending + only_first, gains)
        tokens = ops.where(forced, end, tokens)

        if self._rows > 1 and not self._INDEPENDENT_ROWS:
            # A finished hypothesis keeps its place, so the beam narrows until all have ended.
            priorities = ops.where(finished, only_first + _ABOVE_ALL, totals)
            chosen = _flat_top(
                ops.reshape(priorities, (-1, self._rows * totals.shape[1])), self._rows
            )
            beams = _loops.take_rows(beams, chosen // totals.shape[1])
            totals, tokens = _loops.take_rows((_column(totals), _column(tokens)), chosen)

        here = ops.equal(ops.arange(ops.shape(beams.ids)[1]), index)
        ends = ops.logical_and(ops.equal(tokens, end), totals > MINUS_INFINITY)
        return beams._replace(
            ids=ops.where(here, tokens, beams.ids),
            last=ops.squeeze(tokens, 1),
            log_probabilities=totals,
            lengths=ops.where(ends, ops.minimum(beams.lengths, index + 1), beams.lengths),
        )

    def _scores(self, beams: _Beams, sentences: _Sentences, written: Tensor) -> Nest:
        """The scores of finished hypotheses, and the most that running ones can still reach.

        Each is `(sentences, rows each)`, with minus infinity at the other kind.
        """
        lengths = ops.cast(beams.lengths, "float32")
        if self.length_penalty != 1:
            lengths = ops.power(lengths, self.length_penalty)
        scores = bounds = beams.log_probabilities / lengths
        if self.coverage_penalty:
            mask = ops.repeat(sentences.source_mask, self._rows, axis=0)
            scores = scores + self.coverage_penalty * _column(coverage_term(beams.coverage, mask))
        finished = beams.lengths <= written
        both = (
            ops.where(finished, scores, MINUS_INFINITY),
            ops.where(finished, MINUS_INFINITY, bounds),
        )
        return [ops.reshape(x, (-1, self._rows)) for x in both]

    def _hopeful(self, beams: _Beams, sentences: _Sentences, written: Tensor) -> Tensor:
        """1 for each sentence whose running hypotheses could still enter its n-best list."""
        scores, bounds = self._scores(beams, sentences, written)
        if self.n_best > 1:
            scores = ops.top_k(scores, self.n_best)[0][:, -1:]
        return ops.cast(ops.max(bounds, axis=1) > ops.max(scores, axis=1), "int32")

    def _best(self, beams: _Beams, sentences: _Sentences, written: Tensor) -> Nest:
        scores, _ = self._scores(beams, sentences, written)
        rows = ops.reshape(_flat_top(scores, self.n_best), (-1, self.n_best))
        # A beam with too few hypotheses fills up with impossible ones.
        lengths = ops.where(_column(scores) > MINUS_INFINITY, beams.lengths, 0)
        ids = ops.where(ops.arange(ops.shape(beams.ids)[1]) < lengths, beams.ids, _ids.PADDING)
        cut = ops.cast(ops.logical_and(beams.cut, lengths > 0), "int32")
        return _loops.take_rows((ids, *map(merge_leading, (lengths, scores, cut))), rows)


def _column(values: Tensor) -> Tensor:
    return ops.reshape(values, (-1, 1))


def _flat_top(values: Tensor, count: int) -> Tensor:
    """The indices of each row's `count` largest values, into the flattened matrix."""
    starts = ops.arange(0, ops.size(values), values.shape[1], dtype="int32")
    return ops.reshape(ops.cast(ops.top_k(values, count)[1], "int32") + _column(starts), (-1,))


def _replay(problem: Problem, ids: Tensor, n_best: int) -> Tensor:
    """The winners' alignments, from a second pass: the search need not carry every beam's."""
    batch, source = ops.shape(problem.source_mask)
    target = ops.shape(ids)[2]
    ids = ops.reshape(ids, (batch * n_best, target))

    @_loops.fused
    def step(carried: Nest) -> Nest:
        index, last, state, alignments = carried
        _, weights, state = problem.step(last, state, problem.context, index)
        tokens = ops.take(ids, index, axis=1)
        weights = ops.where(ops.expand_dims(ops.not_equal(tokens, _ids.PADDING), 1), weights, 0.0)
        alignments = ops.scatter_update(alignments, ops.reshape(index, (1, 1)), weights[None])
        return index + 1, tokens, state, alignments

    first = (
        ops.zeros((), "int32"),
        ops.zeros((batch * n_best,), "int32") + problem.start_id,
        problem.start(n_best),
        ops.zeros((target, batch * n_best, source), "float32"),
    )
    steps = target * ops.minimum(batch, 1)  # an empty batch has no rows to step
    alignments = _loops.while_loop(lambda carried: carried[0] < steps, step, first)[3]
    return ops.reshape(ops.swapaxes(alignments, 0, 1), (batch, n_best, target, source))
