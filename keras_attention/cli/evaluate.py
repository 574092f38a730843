"""Score a model's translations of a test set, with sacreBLEU.

examples:
  keras-attention evaluate runs/ende --test test.en test.de
  keras-attention evaluate grpc://localhost:8500/ende --test test.en test.de --json
"""

import argparse
import dataclasses
import json

from keras_attention.cli import _models, _replies
from keras_attention.cli._corpus_arguments import add_corpus, add_reading_options, open_corpus
from keras_attention.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _models.add_model(parser)
    add_corpus(parser, "--test", "the sources and their references", required=True)
    _models.add_beam(parser)
    parser.add_argument("--json", action="store_true", help="print the scores as a JSON object")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from keras_attention.evaluation import score_translations

    corpus = open_corpus(arguments.test, arguments)
    if not (pairs := list(corpus)):
        raise InputError(f"{corpus} has no pairs.")
    with _models.open_model(arguments.model, arguments.beam) as model:
        rows = model.ask("serving_default", text=[pair.source for pair in pairs])
    _replies.warn_of_truncation(rows, (pair.line for pair in pairs))
    translations = [_replies.text(row["translation"]) for row in rows]
    scores = score_translations(translations, [pair.target for pair in pairs])
    if arguments.json:
        print(json.dumps(dataclasses.asdict(scores)))
    else:
        print(f"BLEU {scores.bleu:6.2f}  {scores.bleu_signature}")
        print(f"chrF {scores.chrf:6.2f}  {scores.chrf_signature}")
