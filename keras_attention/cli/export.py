"""Export a translator for TF Serving.

Writes BASE/1, and after that the highest number plus 1. The export takes raw text.

examples:
  keras-attention export runs/ende export/ende
"""

import argparse
from pathlib import Path

from keras_attention._storage import files
from keras_attention.cli import _models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run directory or a .keras file")
    parser.add_argument("base", type=Path, metavar="BASE", help="where the versions are kept")
    _models.add_beam(parser)
    _models.add_settings(parser)
    parser.add_argument(
        "--n-best",
        type=_models.at_least_one,
        metavar="N",
        help="how many translations `detailed` gives (default: the beam's width)",
    )


def run(arguments: argparse.Namespace) -> None:
    files.local(arguments.run).stat()  # fail before the slow import
    files.local(arguments.base)
    n_best = arguments.n_best or arguments.beam or _models.DEFAULT_BEAM
    overrides = _models.Overrides.of(arguments)
    search = _models.beam_search(overrides, n_best)
    translator = _models.load_translator(arguments.run, overrides)
    print(translator.export(arguments.base, search))
