"""Learning which target pieces go with each source piece, for a translator's shortlist."""

from typing import NamedTuple

import numpy as np

from keras_attention._core import reserved
from keras_attention.text._model1 import IdPairs, translation_probabilities


class Level(NamedTuple):
    common: int
    """So many of the most frequent pieces are open to every sentence."""
    per_piece: int
    least_probability: float


# A common piece is cheap, as one product serves the batch. With a few hundred, rare words cannot
# be spelled, and the softmax is far from the whole one.
LEVELS = (Level(1024, 32, 0.002), Level(2048, 64, 0.001))


def learn_entries(pairs: IdPairs, counts: np.ndarray) -> np.ndarray:
    """The entries of a `Shortlist`. The end id, which closes every source, has the common pieces.

    Args:
        pairs: Source and target ids, in random order. Of a large corpus, only the first are read.
        counts: How often each id occurs in the targets.
    """
    sources, targets, probabilities = translation_probabilities(pairs, len(counts))
    likely = np.flatnonzero(probabilities >= LEVELS[-1].least_probability)
    likely = likely[np.lexsort((-probabilities[likely], sources[likely]))]
    sources, targets, probabilities = sources[likely], targets[likely], probabilities[likely]
    ranks = np.arange(len(sources)) - np.searchsorted(sources, sources)
    levels = sum((ranks >= x.per_piece) | (probabilities < x.least_probability) for x in LEVELS)

    frequent = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    frequent_levels = sum(np.arange(len(frequent)) >= x.common for x in LEVELS)
    ends = np.full_like(frequent, reserved.END)
    parts = ((sources, targets, levels), (ends, frequent, frequent_levels))
    entries = np.vstack([np.column_stack(part) for part in parts])
    return entries[entries[:, 2] < len(LEVELS)]
