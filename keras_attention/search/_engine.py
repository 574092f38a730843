"""The one decoding loop. A strategy only says which continuations to keep."""

import dataclasses
from typing import ClassVar, NamedTuple

from keras import ops

from keras_attention import _checks, _ids, _loops
from keras_attention._tensors import MINUS_INFINITY, Nest, Tensor, count_real, merge_leading
from keras_attention.errors import InputError
from keras_attention.search._constraints import ban_repeats, ban_reserved, coverage_term
from keras_attention.search._problem import Problem, take_shares


class Result(NamedTuple):
    """Each sentence's hypotheses, best first.

    Where fewer than `n_best` hypotheses exist, the rest have length 0 and score minus infinity.

    Attributes:
        ids: `(batch, n_best, target)`: the tokens, then the end id, then padding.
        lengths: `(batch, n_best)`, counting the end id.
        scores: `(batch, n_best)`: `log P / length ** length_penalty`, plus any coverage penalty.
        alignments: `(batch, n_best, target, source)`, averaged over any heads. None if the model
            has no attention.
    """

    ids: Tensor
    lengths: Tensor
    scores: Tensor
    alignments: Tensor | None


class _Beams(NamedTuple):
    """Everything that moves with a hypothesis. Axis 0 is the rows."""

    ids: Tensor  # (rows, longest allowed)
    last: Tensor
    log_probabilities: Tensor
    lengths: Tensor
    finished: Tensor
    coverage: Tensor  # (rows, source); (rows, 0) without a coverage penalty
    state: Nest


class _Sentences(NamedTuple):
    """Everything that a sentence's beams share."""

    numbers: Tensor  # where each one stands in the caller's batch
    limits: Tensor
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
        max_length: Every hypothesis is ended here. Defaults to 3 source lengths plus 10.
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

    def _draw_seed(self) -> int:
        return 0

    def _run(self, problem: Problem, seed: Tensor, with_alignments: bool) -> Result:
        sentences = self._sentences(problem)
        batch, longest = ops.shape(sentences.limits)[0], ops.max(sentences.limits, initial=1)
        best = (
            ops.zeros((batch, self.n_best, longest), "int32"),
            ops.zeros((batch, self.n_best), "int32"),
            ops.zeros((batch, self.n_best), "float32"),
        )

        def advance_until_one_is_done(carried: Nest) -> Nest:
            index, beams, sentences, best = carried
            stop = ops.any if _loops.RESHAPING_IS_CHEAP else ops.all

            @_loops.fused
            def advance(inner: Nest) -> Nest:
                beams = self._advance(problem, inner[0], inner[1], sentences, seed)
                return inner[0] + 1, beams, self._done(beams, sentences)

            done = ops.zeros_like(sentences.limits, dtype="bool")
            index, beams, done = _loops.while_loop(
                lambda inner: ops.logical_not(stop(inner[2])), advance, (index, beams, done)
            )
            places = ops.expand_dims(sentences.numbers, 1)
            best = tuple(
                ops.scatter_update(whole, places, part)
                for whole, part in zip(best, self._best(beams, sentences), strict=True)
            )
            left = ops.cast(ops.nonzero(ops.logical_not(done))[0], "int32")
            return index, *take_shares((beams, sentences), left, ops.shape(done)[0]), best

        *_, (ids, lengths, scores) = _loops.while_loop(
            lambda carried: ops.shape(carried[2].numbers)[0] > 0,
            advance_until_one_is_done,
            (ops.zeros((), "int32"), self._first_beams(problem, longest), sentences, best),
        )
        ids = ids[:, :, : ops.max(lengths, initial=1)]
        alignments = _replay(problem, ids, self.n_best) if with_alignments else None
        return Result(ids, lengths, scores, alignments)

    def _sentences(self, problem: Problem) -> _Sentences:
        lengths = count_real(problem.source_mask)
        limits = self.max_length or ops.maximum(3 * lengths + 10, self.min_length)
        limits = ops.cast(ops.where(lengths > 0, limits, 1), "int32")
        numbers = ops.arange(ops.shape(lengths)[0], dtype="int32")
        return _Sentences(numbers, limits, problem.source_mask, problem.context)

    def _first_beams(self, problem: Problem, longest: Tensor) -> _Beams:
        batch, source = ops.shape(problem.source_mask)
        rows = batch * self._rows
        # A beam starts as one hypothesis; copies of it would only fill the beam with duplicates.
        alive = ops.logical_or(ops.equal(ops.arange(rows) % self._rows, 0), self._INDEPENDENT_ROWS)
        return _Beams(
            ids=ops.zeros((rows, longest), "int32"),
            last=ops.zeros((rows,), "int32") + _ids.START,
            log_probabilities=ops.cast(ops.where(alive, 0.0, MINUS_INFINITY), "float32"),
            lengths=ops.zeros((rows,), "int32"),
            finished=ops.zeros((rows,), "bool"),
            coverage=ops.zeros((rows, source if self.coverage_penalty else 0), "float32"),
            state=problem.start(self._rows),
        )

    def _advance(
        self, problem: Problem, index: Tensor, beams: _Beams, sentences: _Sentences, seed: Tensor
    ) -> _Beams:
        logits, weights, state = problem.step(beams.last, beams.state, sentences.context, index)
        running = ops.logical_not(beams.finished)
        beams = beams._replace(state=state, lengths=beams.lengths + ops.cast(running, "int32"))
        if self.coverage_penalty:
            if weights is None:
                raise InputError("`coverage_penalty` needs a model with attention.")
            weights = ops.where(ops.expand_dims(running, 1), weights, 0.0)
            beams = beams._replace(coverage=beams.coverage + weights)

        at_limit = index + 1 >= ops.repeat(sentences.limits, self._rows)
        totals, tokens = self._candidates(logits, beams, index, at_limit, ops.stack([seed, index]))
        chosen = self._choose(totals, beams.finished)
        if self._rows > 1 and not self._INDEPENDENT_ROWS:
            beams = take_shares(beams, chosen // totals.shape[1], ops.shape(chosen)[0])
        totals, tokens = (ops.take(ops.reshape(x, (-1,)), chosen, axis=0) for x in (totals, tokens))

        here = ops.equal(ops.arange(ops.shape(beams.ids)[1]), index)
        ended = ops.logical_and(ops.equal(tokens, _ids.END), totals > MINUS_INFINITY)
        return beams._replace(
            ids=ops.where(here, ops.expand_dims(tokens, 1), beams.ids),
            last=tokens,
            log_probabilities=totals,
            finished=ops.logical_or(beams.finished, ended),
        )

    def _candidates(
        self, logits: Tensor, beams: _Beams, index: Tensor, at_limit: Tensor, seed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each row's continuations, `(rows, n)`: their total log-probabilities and last tokens."""
        log_probabilities = ops.log_softmax(ops.cast(logits, "float32"), axis=-1)
        allowed = ban_reserved(log_probabilities, may_end=index + 1 >= self.min_length)
        if self.no_repeat_ngram:
            allowed = ban_repeats(allowed, beams.ids, index, self.no_repeat_ngram)
        gains, tokens = self._propose(allowed, seed)

        # A finished row has one continuation, padding. So has a row that must stop: the end id.
        stuck = ops.logical_not(gains[:, 0] > MINUS_INFINITY)
        forced = ops.expand_dims(ops.logical_or(beams.finished, ops.logical_or(at_limit, stuck)), 1)
        finished = ops.expand_dims(beams.finished, 1)
        only_gain = ops.where(finished, 0.0, log_probabilities[:, _ids.END : _ids.END + 1])
        only_gains = ops.where(ops.arange(gains.shape[1]) > 0, MINUS_INFINITY, only_gain)
        gains = ops.where(forced, only_gains, gains)
        tokens = ops.where(forced, ops.where(finished, _ids.PADDING, _ids.END), tokens)
        return ops.expand_dims(beams.log_probabilities, 1) + gains, ops.cast(tokens, "int32")

    def _choose(self, totals: Tensor, finished: Tensor) -> Tensor:
        """For each row, the flat index of the candidate that fills it next."""
        rows, per_row = ops.shape(totals)
        if per_row == 1:
            return ops.arange(rows, dtype="int32")
        # A finished hypothesis keeps its place, so the beam narrows until all have ended.
        keeps_place = ops.logical_and(ops.expand_dims(finished, 1), totals > MINUS_INFINITY)
        priorities = ops.where(keeps_place, float("inf"), totals)
        return _flat_top(ops.reshape(priorities, (-1, self._rows * per_row)), self._rows)

    def _normalise(self, log_probabilities: Tensor, lengths: Tensor) -> Tensor:
        return log_probabilities / ops.power(ops.cast(lengths, "float32"), self.length_penalty)

    def _scores(self, beams: _Beams, sentences: _Sentences) -> Tensor:
        """`(sentences, rows each)`, with minus infinity for what has not ended."""
        scores = self._normalise(beams.log_probabilities, beams.lengths)
        if self.coverage_penalty:
            mask = ops.repeat(sentences.source_mask, self._rows, axis=0)
            scores = scores + self.coverage_penalty * coverage_term(beams.coverage, mask)
        return ops.reshape(ops.where(beams.finished, scores, MINUS_INFINITY), (-1, self._rows))

    def _done(self, beams: _Beams, sentences: _Sentences) -> Tensor:
        """Which sentences have no running hypothesis that could still enter their n-best list."""
        running = ops.where(beams.finished, MINUS_INFINITY, beams.log_probabilities)
        leader = ops.max(ops.reshape(running, (-1, self._rows)), axis=1)
        to_beat = ops.top_k(self._scores(beams, sentences), self.n_best)[0][:, -1]
        hopeful = self._normalise(leader, sentences.limits) > to_beat
        # The limit is tested too, so that a model which gives NaN cannot keep the loop going.
        steps = ops.max(ops.reshape(beams.lengths, (-1, self._rows)), axis=1)
        return ops.logical_or(ops.logical_not(hopeful), steps >= sentences.limits)

    def _best(self, beams: _Beams, sentences: _Sentences) -> tuple[Tensor, Tensor, Tensor]:
        scores = self._scores(beams, sentences)
        rows = ops.reshape(_flat_top(scores, self.n_best), (-1, self.n_best))
        # A beam with too few hypotheses fills up with impossible copies of finished ones.
        found = merge_leading(scores) > MINUS_INFINITY
        lengths = ops.where(found, beams.lengths, 0)
        ids = ops.where(ops.expand_dims(found, 1), beams.ids, _ids.PADDING)
        ids, lengths, scores = (
            ops.take(x, rows, axis=0) for x in (ids, lengths, merge_leading(scores))
        )
        return ids, lengths, scores


def _flat_top(values: Tensor, count: int) -> Tensor:
    """The indices of each row's `count` largest values, into the flattened matrix."""
    starts = ops.arange(ops.shape(values)[0], dtype="int32") * values.shape[1]
    columns = ops.cast(ops.top_k(values, count)[1], "int32")
    return ops.reshape(columns + ops.expand_dims(starts, 1), (-1,))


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
        ops.zeros((batch * n_best,), "int32") + _ids.START,
        problem.start(n_best),
        ops.zeros((target, batch * n_best, source), "float32"),
    )
    steps = target * ops.minimum(batch, 1)  # an empty batch has no rows to step
    alignments = _loops.while_loop(lambda carried: carried[0] < steps, step, first)[3]
    return ops.reshape(ops.swapaxes(alignments, 0, 1), (batch, n_best, target, source))
