"""Grouping texts so that little of a batch is padding."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from keras_attention._core import machine
from keras_attention.text._replies import Reply, read_replies

_MOST_ROWS = 32
_MOST_CHARACTERS = 16_000  # of the padded batch, so that long texts come in small ones
_MOST_SQUARED = 2**20  # likewise, where a reply has alignments
_AT_ONCE = min(machine.CORES, 4)  # most of a search's operations use only one core

TextInputs = Mapping[str, Sequence[str]]
"""The inputs of a signature, by name."""


def batches_by_length(texts: Sequence[str], aligning: bool = False) -> Iterator[list[int]]:
    """The indices of `texts`, in batches of similar length."""
    batch: list[int] = []
    for index in sorted(range(len(texts)), key=lambda index: len(texts[index])):
        rows, length = len(batch) + 1, len(texts[index])
        too_large = rows * length > _MOST_CHARACTERS or aligning * rows * length**2 > _MOST_SQUARED
        if batch and (rows > _MOST_ROWS or too_large):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def replies_in_order(
    predict: Callable[[TextInputs], Mapping[str, Any]], signature: str, inputs: TextInputs
) -> list[Reply]:
    """One reply for each text, in order, from batches of similar length."""
    joined = list(map("".join, zip(*inputs.values(), strict=True)))
    replies: dict[int, Reply] = {}

    def answer(batch: list[int]) -> None:
        outputs = predict({name: [texts[at] for at in batch] for name, texts in inputs.items()})
        replies.update(zip(batch, read_replies(outputs), strict=True))

    batches = batches_by_length(joined, signature != "serving_default")
    if first := next(batches, None):
        answer(first)  # alone, because a first call compiles
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(answer, reversed(list(batches))))  # the short ones fill the gaps at the end
    return [replies[at] for at in range(len(joined))]
