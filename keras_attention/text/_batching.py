"""Grouping texts so that little of a batch is padding."""

from collections.abc import Iterator, Sequence

_MOST_ROWS = 64
_MOST_CHARACTERS = 16_000  # of the padded batch, so that long texts come in small ones


def batches_by_length(texts: Sequence[str]) -> Iterator[list[int]]:
    """The indices of `texts`, in batches of similar length."""
    batch: list[int] = []
    for index in sorted(range(len(texts)), key=lambda index: len(texts[index])):
        rows = len(batch) + 1
        if batch and (rows > _MOST_ROWS or rows * len(texts[index]) > _MOST_CHARACTERS):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
