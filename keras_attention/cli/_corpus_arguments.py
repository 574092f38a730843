"""The arguments that name a corpus, for every command that reads one."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_attention.errors import InputError
from keras_attention.text._corpus import Corpus


def add_corpus(parser: Any, name: str, purpose: str, **options: Any) -> None:
    text = f"{purpose}: two aligned files, plain or gzipped"
    parser.add_argument(name, nargs="+", type=Path, metavar="FILE", help=text, **options)


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """The flags that say how to read a corpus. One that is not given is None."""


def open_corpus(paths: Sequence[Path], arguments: argparse.Namespace) -> Corpus:
    if len(paths) != 2:
        raise InputError(f"A corpus is two aligned files. Received: {' '.join(map(str, paths))}")
    return Corpus(tuple(paths))
