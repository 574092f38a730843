"""What a search finds."""

from typing import NamedTuple, Self

from keras_attention._core.tensors import Tensor


class Found(NamedTuple):
    """The fields of a `Result`, as tensors that pass through a compiled function.

    `truncated` is for the length limit alone here, and `unread` is the problem's.
    """

    ids: Tensor
    lengths: Tensor
    scores: Tensor
    alignments: Tensor | None
    truncated: Tensor
    unread: Tensor


class _Unpacked(NamedTuple):
    ids: Tensor
    lengths: Tensor
    scores: Tensor
    alignments: Tensor | None


class Result(_Unpacked):
    """Each sentence's hypotheses, best first. It unpacks into the first four attributes.

    Where fewer than `n_best` hypotheses exist, the rest have length 0 and score minus infinity.

    Attributes:
        ids: `(batch, n_best, target)`: the tokens, then the end id, then padding.
        lengths: `(batch, n_best)`, counting the end id.
        scores: `(batch, n_best)`: `log P / length ** length_penalty`, plus any coverage penalty.
        alignments: `(batch, n_best, target, source)`, averaged over any heads. None if the model
            has no attention.
        truncated: `(batch, n_best)`: true where a hypothesis was ended at the length limit, though
            the model would have gone on, or where its score could not reach all of the source.
    """

    truncated: Tensor = None

    def __new__(
        cls,
        ids: Tensor,
        lengths: Tensor,
        scores: Tensor,
        alignments: Tensor | None,
        truncated: Tensor = None,
    ) -> Self:
        result = super().__new__(cls, ids, lengths, scores, alignments)
        result.truncated = truncated
        return result
