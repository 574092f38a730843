"""Greedy search, beam search and sampling."""

import dataclasses
from typing import ClassVar

from keras import ops

from keras_attention import _checks, _loops
from keras_attention._tensors import MINUS_INFINITY, Tensor, gather_steps, gumbel_noise
from keras_attention.search._engine import SEEDS, Search


@dataclasses.dataclass(frozen=True)
class Greedy(Search):
    """Take the likeliest token at each step. The keyword arguments are those of `Search`."""

    @property
    def _rows(self) -> int:
        return 1

    def _propose(self, log_probabilities: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        return ops.top_k(log_probabilities, 1)


@dataclasses.dataclass(frozen=True)
class Beam(Search):
    """Keep the `width` likeliest hypotheses at each step.

    Each one that ends narrows the beam by one (Sutskever et al. 2014, section 3.2), so a width of 1
    is greedy search. The keyword arguments are those of `Search`.
    """

    width: int = 5

    def __post_init__(self) -> None:
        self._check("width", _checks.whole_number)
        super().__post_init__()

    @property
    def _rows(self) -> int:
        return self.width

    def _propose(self, log_probabilities: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        vocabulary = log_probabilities.shape[1] or self.width
        return ops.top_k(log_probabilities, min(self.width, vocabulary))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sample(Search):
    """Draw `n_best` independent hypotheses from the model, token by token.

    Scores are the model's own, whatever the temperature. The other arguments are those of `Search`.

    Args:
        temperature: Divides the logits. Below 1 is more conservative.
        top_k: Draw from this many of the likeliest tokens only.
        top_p: Then from the fewest whose probabilities sum to this much (Holtzman et al. 2020).
        seed: The same seed and batch give the same samples. By default each call differs, in an
            export too.
    """

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    # The compiled search takes the seed as an input, so a new one must not look like a new search.
    seed: int | None = dataclasses.field(default=None, compare=False)

    _INDEPENDENT_ROWS: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("temperature", _checks.positive)
        self._check("top_k", _checks.optional_whole_number)
        self._check("top_p", _checks.share)
        _checks.optional_whole_number("seed", self.seed, least=0)

    @property
    def _rows(self) -> int:
        return self.n_best

    @property
    def _fixed_seed(self) -> int | None:
        return None if self.seed is None else self.seed % SEEDS

    def _propose(self, log_probabilities: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        values, tokens = log_probabilities, None
        if self.top_k or self.top_p < 1:
            vocabulary = log_probabilities.shape[1]
            values, tokens = ops.top_k(values, min(self.top_k or vocabulary, vocabulary))
        logits = values / self.temperature
        if self.top_p < 1:
            probabilities = ops.exp(ops.log_softmax(logits, axis=-1))
            before = ops.cumsum(probabilities, axis=1) - probabilities
            logits = ops.where(before < self.top_p, logits, MINUS_INFINITY)
        # Gumbel noise, unlike `categorical`, copes with a row in which every token is banned.
        gumbel = gumbel_noise(_loops.seeded_uniform(ops.shape(logits), seed))
        drawn = ops.expand_dims(ops.cast(ops.argmax(logits + gumbel, axis=1), "int32"), 1)
        return gather_steps(values, drawn), drawn if tokens is None else gather_steps(tokens, drawn)
