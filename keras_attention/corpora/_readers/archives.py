"""Telling the corpus in a zip from what comes with it, and files apart by their names."""

import re
from pathlib import PurePosixPath

from keras_attention.corpora._readers import names
from keras_attention.corpora._readers.reading import listed
from keras_attention.errors import InputError
from keras_attention.text._display import printable

TABLE_SUFFIXES = (".tsv", ".tab", ".csv", ".xlsx", ".jsonl", ".ndjson", ".json", ".tmx")

_PACKING_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
_LITTER = re.compile(r"(^|/)(__MACOSX/|\.[^./]|~\$|Thumbs\.db$|desktop\.ini$)")
_PAPERWORK = re.compile(
    r"(^|[\W_])(read[ _-]?me|licen[cs]e|copying|copyright|about|notice|citation|changelog|authors"
    r"|lisez[ _-]?moi|liesmich|l[eé]e?ame)([\W_]|$)|\.(md|rst|pdf|html?|docx?|rtf|dtd|png|jpg)$",
    re.IGNORECASE,
)


def plain_name(name: str) -> PurePosixPath:
    """`name` without the suffixes that packing added."""
    path = PurePosixPath(name)
    while path.suffix.lower() in _PACKING_SUFFIXES:
        path = path.with_suffix("")
    return path


def choose(archive: str, members: list[str], wanted: str | None) -> list[str]:
    """The one file of pairs, or the aligned files, among `members`."""
    if wanted in members:
        return [wanted]
    files = [name for name in members if not _LITTER.search(name)]
    data = [
        name
        for name in files
        if plain_name(name).suffix.lower() in TABLE_SUFFIXES
        or not _PAPERWORK.search(PurePosixPath(name).name)
    ]
    tables = [name for name in data if plain_name(name).suffix.lower() in TABLE_SUFFIXES]
    if wanted is None:
        if len(data) == 1:
            return data
        # OPUS puts a file of ids beside the two sides.
        sides = [
            name for name in data if plain_name(name).suffix not in (".ids", ".xml", ".scores")
        ]
        sides = [name for name in sides if name not in tables]
        if len(sides) == 2 and all(map(names.meaning, labels(sides))):
            return _source_first(sides)
        if len(tables) == 1:
            return tables
    if not files:
        raise InputError(f"{archive} is an empty archive.")
    problem = f"has no file {wanted!r}" if wanted else "has no one obvious corpus"
    raise InputError(
        f"{archive} {problem}. It holds {listed([printable(name) for name in files])}. Name a "
        f"file of pairs, or two aligned files, like this: {archive}/{printable((data or files)[0])}"
    )


def labels(files: list[str]) -> list[str]:
    """The one word in which two files' names differ, such as `en` and `de`; else two blanks."""
    first, second = (re.split(r"[./_]", str(plain_name(name))) for name in files)
    differing = [pair for pair in zip(first, second, strict=False) if pair[0] != pair[1]]
    return list(differing[0]) if len(differing) == 1 and len(first) == len(second) else ["", ""]


def _source_first(sides: list[str]) -> list[str]:
    first, second = labels(sides)
    backwards = names.meaning(second) == names.SOURCE or f"{second}-{first}" in sides[0]
    return sides[::-1] if backwards else sides
