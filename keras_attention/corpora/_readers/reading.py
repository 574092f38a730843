"""What the user said about a corpus, and what every reader shares."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

from keras_attention.corpora._readers import limits

_log = logging.getLogger(__name__)
_T = TypeVar("_T")

FORMATS = ("tsv", "csv", "jsonl", "tmx")

Row = tuple[int, list[str]]
"""A line number and cells."""

RawPair = tuple[str, str, int]
"""Source, target and line number, as they stand in the file."""


@dataclasses.dataclass(frozen=True)
class Reading:
    """The reading flags. None means that the file decides."""

    source: str | None = None
    target: str | None = None
    swap: bool | None = None
    header: bool | None = None
    sheet: str | None = None
    format: str | None = None
    separator: str | None = None
    encoding: str | None = None

    def directed(self, source: _T, target: _T) -> tuple[_T, _T]:
        return (target, source) if self.swap else (source, target)


def announce(name: str, kind: str, source: str, target: str, others: str = "") -> None:
    """Say which pair was taken."""
    rest = f" (--source and --target can also choose {others})" if others else ""
    _log.info(f"{name}: {kind}, from {source} to {target}{rest}")


def peek(items: Iterator[_T], size: Callable[[_T], int]) -> tuple[list[_T], Iterator[_T]]:
    """A bounded sample from the start of `items`, and all of them again."""
    sample, characters = [], 0
    for item in itertools.islice(items, limits.SAMPLE_ROWS):
        sample.append(item)
        characters += min(size(item), limits.LONGEST_TEXT)  # one overlong row is no sample
        if characters > limits.SAMPLE_CHARACTERS:
            break
    return sample, itertools.chain(sample, items)


def listed(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + ", …" * (len(names) > most)
