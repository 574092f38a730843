"""The arguments that name a corpus, for every command that reads one."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_attention.corpora._corpus import Corpus
from keras_attention.corpora._readers import formats
from keras_attention.corpora._readers.reading import Reading

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";"}


def add_corpus(parser: Any, name: str, purpose: str, **options: Any) -> None:
    text = f"{purpose}: two aligned files, or one file of pairs, such as TSV, JSON, TMX or PO"
    parser.add_argument(name, nargs="+", type=Path, metavar="FILE", help=text, **options)


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """The flags that say how to read a corpus. One that is not given is None."""
    group = parser.add_argument_group(
        "reading a corpus",
        "Needed only where the file does not show it; `pairs` prints the result.",
    )
    switch = argparse.BooleanOptionalAction
    for side in ("source", "target"):
        text = f"the {side}: a column's name, its number from 1, or a language"
        group.add_argument(f"--{side}", metavar="COLUMN", help=text)
    group.add_argument("--swap", action=switch, help="exchange the source and the target")
    group.add_argument("--header", action=switch, help="whether a table's first row is names")
    group.add_argument("--sheet", metavar="NAME", help="a workbook's sheet, by name or number")
    group.add_argument(
        "--format", choices=formats.NAMES, help="quotes are text in tsv, and not in csv"
    )
    group.add_argument(
        "--separator",
        type=_separator,
        metavar="TEXT",
        help="what divides cells, such as ';' or tab",
    )
    group.add_argument(
        "--encoding", metavar="NAME", help="of files that are not UTF-8, such as cp1252 or gbk"
    )


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {field.name: getattr(arguments, field.name) for field in dataclasses.fields(Reading)}


def open_corpus(paths: Sequence[Path], arguments: argparse.Namespace) -> Corpus:
    return Corpus(tuple(paths), Reading(**reading_options(arguments)))


def _separator(text: str) -> str:
    if not text or set(text) & set('"\r\n'):
        raise argparse.ArgumentTypeError("cannot be empty, a quote or a line end")
    return _SEPARATOR_NAMES.get(text, text)
