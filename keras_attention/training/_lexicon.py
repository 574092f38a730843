"""Learning which target pieces go with each source piece, for a translator's shortlist."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from keras_attention._core import reserved

_MOST_MEETINGS = 8_000_000  # of a source and a target piece: bounds the time and the memory
_ROUNDS = 3


class Level(NamedTuple):
    common: int
    """So many of the most frequent pieces are open to every sentence."""
    per_piece: int
    least_probability: float


LEVELS = (Level(128, 32, 0.002), Level(256, 64, 0.001), Level(512, 128, 0.0005))

IdPairs = Iterable[tuple[np.ndarray, np.ndarray]]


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


def translation_probabilities(pairs: IdPairs, vocab_size: int) -> tuple[np.ndarray, ...]:
    """Each `s` and `t` that meet in a pair, and `P(t | s)` by Model 1 of Brown et al. 1993.

    A round shares every target piece out among its source's pieces, in proportion to the last
    round's `P(t | s)`. These alignments serve as well as a model's attention, which is several
    times slower to collect, and which not every model has.
    """
    blocks, total = [], 0
    for source, target in pairs:
        blocks.append(source.astype(np.int64) * vocab_size + target[:, None])
        if (total := total + blocks[-1].size) >= _MOST_MEETINGS:
            break
    widths = np.repeat([block.shape[1] for block in blocks], list(map(len, blocks)))
    meetings = np.concatenate(blocks, axis=None)
    del blocks
    kinds, meetings = np.unique(meetings, return_inverse=True)
    sources, targets = np.divmod(kinds, vocab_size)
    probabilities = np.ones(len(kinds))
    for _ in range(_ROUNDS):
        shares = probabilities[meetings]
        shares /= np.repeat(np.add.reduceat(shares, np.cumsum(widths) - widths), widths)
        expected = np.bincount(meetings, shares)
        probabilities = expected / np.bincount(sources, expected)[sources]
    return sources, targets, probabilities
