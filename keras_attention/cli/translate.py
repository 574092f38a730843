"""Translate text, one line out for each line in.

examples:
  echo "A dog runs." | keras-attention translate runs/ende
  keras-attention translate grpc://localhost:8500/ende test.en > test.de
  keras-attention translate runs/ende test.en --n-best 3 --json
"""

import argparse
import itertools
import json
from pathlib import Path

from keras_attention.cli import _models, _replies
from keras_attention.errors import InputError
from keras_attention.text._corpus import read_lines

_CHUNK = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _models.add_model(parser)
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="the text (default: standard input)"
    )
    _models.add_beam(parser)
    parser.add_argument(
        "--n-best",
        type=_models.at_least_one,
        default=1,
        metavar="N",
        help="give the N best translations, separated by tabs",
    )
    parser.add_argument(
        "--json", action="store_true", help="print an object a line, with scores and alignments"
    )


def run(arguments: argparse.Namespace) -> None:
    lines = read_lines(Path("/dev/stdin" if arguments.file == "-" else arguments.file))
    signature = "detailed" if arguments.json or arguments.n_best > 1 else "serving_default"
    numbers = itertools.count(1)
    with _models.open_model(arguments.model, arguments.beam, arguments.n_best) as model:
        while chunk := list(itertools.islice(lines, _CHUNK)):
            rows = model.ask(signature, text=chunk)
            _replies.warn_of_truncation(rows, numbers)
            for source, row in zip(chunk, rows, strict=True):
                print(_format(source, row, arguments))


def _format(source: str, row: _models.Row, arguments: argparse.Namespace) -> str:
    if "translation" in row:
        return _replies.text(row["translation"])
    if len(row["scores"]) < arguments.n_best:
        raise InputError(
            f"{arguments.model} was exported with --n-best {len(row['scores'])}, so it cannot "
            f"give {arguments.n_best}."
        )
    hypotheses = _replies.hypotheses(row)[: arguments.n_best]
    if not arguments.json:
        return "\t".join(hypothesis["translation"].replace("\t", " ") for hypothesis in hypotheses)
    answer = {
        "source": source,
        "translation": hypotheses[0]["translation"],
        "score": hypotheses[0]["score"],
        "truncated": bool(row["truncated"]),
        "source_tokens": _replies.source_tokens(row),
        "hypotheses": hypotheses,
    }
    return json.dumps(
        answer, ensure_ascii=False, default=lambda x: x.astype(float).round(4).tolist()
    )
