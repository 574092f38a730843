"""From attention between words to links between them.

Attention is diffuse, and gathers on a few words of each sentence, so its heaviest weight is often
not the word that was translated. Two facts about translations correct much of that: neighbours stay
near each other, and a word is seldom translated twice. The constants were chosen on the Hansards
development pairs.
"""

import numpy as np

_PASSES = 3
_SLACK = 0.3  # keeps a source word that is not translated from drawing a link
_LEAST_BELIEF = 0.3


def one_way(weights: np.ndarray) -> list[tuple[int, int]]:
    """Sorted `(source, target)`, with at most one link for each row of `(target, source)`."""
    rows = enumerate(_beliefs(weights))
    return sorted((int(x.argmax()), at) for at, x in rows if x.max(initial=0) > _LEAST_BELIEF)


def two_way(weights: np.ndarray, reverse: np.ndarray) -> list[tuple[int, int]]:
    """The links on which `(target, source)` and the other direction's `(source, target)` agree."""
    # The two models may have cut an overlong text at different words.
    sources, targets = np.minimum(weights.T.shape, reverse.shape)
    both = weights.T[:sources, :targets] * reverse[:sources, :targets]
    agreement = np.sqrt(_beliefs(both) * _beliefs(both.T).T)
    return [(int(i), int(j)) for i, j in np.argwhere(agreement > _LEAST_BELIEF)]


def _beliefs(weights: np.ndarray) -> np.ndarray:
    """For each target word, a distribution over the source words; or zeros, if it has no weight."""
    attends = weights.any(axis=1, keepdims=True)
    if not attends.any():
        return np.zeros(weights.shape)
    beliefs = _posteriors(np.where(attends, weights, 1.0)) * attends
    for _ in range(_PASSES):
        beliefs = _normalised(beliefs / (beliefs.sum(axis=0) + _SLACK))
    return beliefs


def _posteriors(emissions: np.ndarray) -> np.ndarray:
    """`P(a_t = s)` in the hidden Markov model of Vogel et al. 1996, by forward-backward.

    A jump of `d` words has the prior `1 / (1 + |d - 1|)`, whose heavy tail lets clear attention
    reorder freely. The path starts before the first source word, and ends after the last.
    """
    positions = np.arange(emissions.shape[1])
    jumps = _normalised(1 / (1 + abs(positions - positions[:, None] - 1)))
    forward, backward = [1 / (1 + positions)], [1 / (1 + positions[::-1])]
    for earlier, later in zip(emissions[:-1], emissions[:0:-1], strict=True):
        forward.append(_normalised(forward[-1] * earlier) @ jumps)
        backward.append(jumps @ _normalised(backward[-1] * later))
    return _normalised(np.array(forward) * emissions * np.array(backward[::-1]))


def _normalised(values: np.ndarray) -> np.ndarray:
    totals = values.sum(axis=-1, keepdims=True)
    return values / np.where(totals > 0, totals, 1)
