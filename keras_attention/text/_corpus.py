"""Reading sentence pairs from a user's files."""

import contextlib
import dataclasses
import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from keras_attention.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"


class Pair(NamedTuple):
    source: str
    target: str
    line: int
    """Where it stands in its file, from 1."""


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Two aligned files. Each pass reads them anew, so nothing is held in memory."""

    paths: tuple[Path, ...]

    def __str__(self) -> str:
        return " and ".join(map(str, self.paths))

    def __iter__(self) -> Iterator[Pair]:
        both = itertools.zip_longest(*map(read_lines, self.paths))
        for number, (source, target) in enumerate(both, 1):
            if source is None or target is None:
                longer = number + sum(1 for _ in both)
                counts = (number - 1, longer) if source is None else (longer, number - 1)
                raise InputError(
                    f"{self.paths[0]} has {counts[0]:,} lines but {self.paths[1]} has "
                    f"{counts[1]:,}. Aligned files need one line for each pair."
                )
            yield Pair(source, target, number)


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a plain or gzipped text file, without their line ends."""
    with contextlib.ExitStack() as stack:
        stream: IO[bytes] | gzip.GzipFile = stack.enter_context(path.open("rb"))
        if stream.peek(2)[:2] == _GZIP_MAGIC:  # type: ignore[union-attr]
            stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
        try:
            for line in io.TextIOWrapper(stream, encoding="utf-8-sig"):
                yield line.rstrip("\n")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text.") from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is a damaged gzip file: {error}") from None
