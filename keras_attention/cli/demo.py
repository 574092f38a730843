"""Train, export, serve and query a small model, with no download.

The task turns dates written in many ways into ISO 8601. Each step is the command that is shown.

examples:
  keras-attention demo
  keras-attention demo --out dates
"""

import argparse
import contextlib
import logging
import shlex
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from keras_attention.cli import _models, export, train
from keras_attention.cli._dates import date_pairs
from keras_attention.errors import KerasAttentionError

_log = logging.getLogger(__name__)

_SIZES = {"train": 12_000, "valid": 200, "test": 1000}
_TRAINING = "--units 96 --vocab-size 320 --dropout 0.1 --learning-rate 0.006 --epochs 4"
_LEAST_ACCURACY = 0.98
_SHOWN = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("demo-output"),
        metavar="DIRECTORY",
        help="where the export and the heat map go (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> None:
    base, picture = arguments.out / "export", arguments.out / "attention.png"
    arguments.out.mkdir(parents=True, exist_ok=True)
    pairs = date_pairs(sum(_SIZES.values()), seed=1)
    with tempfile.TemporaryDirectory(prefix="work-", dir=arguments.out) as scratch:
        run_directory = Path(scratch, "run")
        command: list[str | Path] = ["--out", run_directory, *_TRAINING.split()]
        for name in ("train", "valid"):
            part, pairs = pairs[: _SIZES[name]], pairs[_SIZES[name] :]
            command += [f"--{name}", *_write_corpus(part, Path(scratch, name))]
        _run_command(train, command)
        _run_command(export, [run_directory, base])

    from keras_attention.serving import Client
    from keras_attention.serving._server._running import serve_in_background

    sources = [source for source, _ in pairs]
    with serve_in_background("dates", base) as address:
        with Client(address, model="dates") as client:
            answers = client.translate(sources)
        _draw(f"grpc://{address}/dates", max(sources[:_SHOWN], key=len), picture)

    for source, answer in zip(sources[:_SHOWN], answers, strict=False):
        print(f"{source:>32}  ->  {answer}")
    right = sum(answer == target for answer, (_, target) in zip(answers, pairs, strict=True))
    accuracy = right / len(pairs)
    print(f"Held-out accuracy over gRPC: {accuracy:.1%} ({right:,} of {len(pairs):,} unseen dates)")
    print(f"Heat map: {picture}")
    if accuracy < _LEAST_ACCURACY:
        raise KerasAttentionError(f"The demo needs {_LEAST_ACCURACY:.0%} right to pass.")


def _write_corpus(pairs: list[tuple[str, str]], stem: Path) -> list[Path]:
    paths = [stem.with_suffix(".written"), stem.with_suffix(".iso")]
    for path, lines in zip(paths, zip(*pairs, strict=True), strict=True):
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return paths


def _run_command(command: ModuleType, words: list[str | Path]) -> None:
    name = command.__name__.rpartition(".")[2]
    parser, argv = argparse.ArgumentParser(), list(map(str, words))
    _log.info(f"$ keras-attention {name} {shlex.join(argv)}")
    command.add_arguments(parser)
    with contextlib.redirect_stdout(sys.stderr):
        command.run(parser.parse_args(argv))


def _draw(url: str, sentence: str, picture: Path) -> None:
    from keras_attention.alignment._alignment import read_alignment

    with _models.open_model(url, _models.Overrides({}, {}, {})) as model:
        (reply,) = model.ask("detailed", text=[sentence])
    read_alignment(reply, sentence).plot(picture)
