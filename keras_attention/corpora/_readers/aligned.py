"""Two files in which each line translates the same line of the other."""

import itertools
import logging
from collections.abc import Iterator

from keras_attention.corpora._readers import archives, decoding, names
from keras_attention.corpora._readers.reading import RawPair, Reading, announce
from keras_attention.corpora._readers.unpacking import Source
from keras_attention.errors import InputError

_log = logging.getLogger(__name__)


def read(files: list[Source], reading: Reading, given_in_order: bool) -> Iterator[RawPair]:
    if all(file.suffix in archives.TABLE_SUFFIXES for file in files):
        _log.warning(
            f"{files[0].name} and {files[1].name} are read as aligned lines of text. A file that "
            "holds pairs must be given alone."
        )
    first, second = reading.directed(*_ordered(files, reading))
    if reading.source or reading.target or reading.swap or not given_in_order:
        announce("aligned files", "line by line", first.name, second.name)
    both = itertools.zip_longest(*(decoding.lines(x, reading.encoding) for x in (first, second)))
    for number, (source, target) in enumerate(both, 1):
        if source is None or target is None:
            extra = itertools.chain([source or target or ""], (a or b or "" for a, b in both))
            longer, has_text = number - 1, False
            for line in extra:
                longer, has_text = longer + 1, has_text or bool(line.strip())
            if not has_text:  # empty lines at the end of one file shift nothing
                return
            counts = (number - 1, longer) if source is None else (longer, number - 1)
            raise InputError(
                f"{first.name} has {counts[0]:,} lines but {second.name} has {counts[1]:,}. "
                "Aligned files need one line for each pair."
            )
        yield source, target, number


def _ordered(files: list[Source], reading: Reading) -> list[Source]:
    """As given, unless --source or --target is the language in the other file's name."""
    tags = (
        [
            names.language(label) if label else None
            for label in archives.labels([x.name for x in files])
        ]
        if reading.source or reading.target
        else []
    )
    for wanted, tag in zip((reading.target, reading.source), tags, strict=False):
        if wanted and tag and names.covers(names.language(wanted) or wanted, tag):
            return files[::-1]
    return files
