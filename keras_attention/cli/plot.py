"""Draw what a model attends to as it translates a sentence.

Prints the translation, and writes a heat map with any local window and its centres.

examples:
  keras-attention plot runs/ende "A dog runs." --out dog.png
  keras-attention plot runs/ende "A dog runs." --target "Ein Hund läuft." --out dog.html
"""

import argparse
import logging
import warnings
from pathlib import Path

from keras_attention.cli import _models, _printing
from keras_attention.errors import InputError

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _models.add_model(parser)
    parser.add_argument("sentence", metavar="SENTENCE", help="the text to translate")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="a .png, .svg, .pdf or .html file"
    )
    decoding = parser.add_mutually_exclusive_group()
    decoding.add_argument("--target", metavar="TEXT", help="force this translation on the model")
    _models.add_beam(decoding)
    _models.add_settings(parser)


def run(arguments: argparse.Namespace) -> None:
    from keras_attention.alignment._alignment import picture_format, read_alignment
    from keras_attention.plotting import MissingFontWarning

    source, target = arguments.sentence, arguments.target
    picture_format(arguments.out)  # fail before the model is loaded
    if not source.strip():
        raise InputError("The sentence is blank, so there is nothing to plot.")
    with _models.open_model(arguments.model, _models.Overrides.of(arguments)) as model:
        if target is None:
            (reply,) = model.ask("detailed", text=[source])
        else:
            (reply,) = model.ask("score", source=[source], target=[target])
    _printing.warn_of_truncation([reply], ["the text"])
    alignment = read_alignment(reply, source, target)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", MissingFontWarning)
        alignment.plot(arguments.out)
    for warning in caught:
        _log.warning(warning.message)
    _printing.print_in_utf8()
    print(alignment.target)
