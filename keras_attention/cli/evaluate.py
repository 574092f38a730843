"""Score a model's translations of a test set, by BLEU, chrF, exact matches and token error.

examples:
  keras-attention evaluate runs/ende --test test.en test.de
  keras-attention evaluate runs/ende --test test.en test.de --by-length
  keras-attention evaluate runs/ende --test test.en first.de second.de
  keras-attention evaluate grpc://localhost:8500/ende --test test.en test.de --json
"""

import argparse
import dataclasses
from typing import Any

from keras_attention.cli import _models, _printing
from keras_attention.cli._corpus_arguments import add_corpus, add_reading_options, open_corpus
from keras_attention.corpora._corpus import Pair
from keras_attention.corpora._skips import Skips
from keras_attention.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _models.add_model(parser)
    add_corpus(
        parser,
        "--test",
        "the sources and references (a file for each)",
        required=True,
    )
    _models.add_beam(parser)
    _models.add_settings(parser)
    parser.add_argument(
        "--by-length",
        nargs="?",
        const=10,
        type=_models.at_least_one,
        metavar="WORDS",
        help="also score the sources by length, in groups this wide (default: 10 words)",
    )
    parser.add_argument(
        "--tokenize",
        metavar="NAME",
        help="sacreBLEU's tokenizer: 13a, intl, zh, char, none, ja-mecab or ko-mecab "
        "(default: chosen from the references' script)",
    )
    parser.add_argument("--json", action="store_true", help="print the scores as a JSON object")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from keras_attention import evaluation

    if (tokenize := arguments.tokenize) is not None:
        evaluation.bleu_metric(tokenize, "--tokenize")  # fail before the long translation
    corpus = open_corpus(arguments.test[:2], arguments)
    if not (pairs := list(corpus)):
        raise InputError(f"{corpus} has no pairs.")
    _warn_of_blanks(str(corpus), pairs)
    sources, references = [pair.source for pair in pairs], _references(pairs, arguments)
    with _models.open_model(arguments.model, _models.Overrides.of(arguments)) as model:
        replies = model.ask("serving_default", text=sources)
    _printing.warn_of_truncation(replies, (pair.line for pair in pairs))
    texts = [reply.translation for reply in replies], references

    report = dataclasses.asdict(evaluation.score_translations(*texts, tokenize=tokenize))
    if width := arguments.by_length:
        groups = evaluation.score_by_length(sources, *texts, width=width, tokenize=tokenize)
        report["by_length"] = [
            {"shortest": shortest, "longest": longest}
            | {name: getattr(scores, name) for name in ("sentences", "bleu", "chrf")}
            for (shortest, longest), scores in groups.items()
        ]
    if arguments.json:
        print(_printing.json_line(report))
    else:
        _print_table(report)


def _references(pairs: list[Pair], arguments: argparse.Namespace) -> list[list[str]]:
    references = [[pair.target] for pair in pairs]
    for path in arguments.test[2:]:
        if arguments.swap:
            raise InputError("With several references, give the sources first, and no --swap.")
        further = list(open_corpus([arguments.test[0], path], arguments))
        for each, pair in zip(references, further, strict=True):
            each.extend([pair.target] if pair.target.strip() else [])
    return references


def _warn_of_blanks(name: str, pairs: list[Pair]) -> None:
    """They count, as they do in sacreBLEU, but a half-translated sheet should not go unnoticed."""
    blanks = Skips(name, "scoring")
    for pair in pairs:
        blanks.add_if_blank(*pair)
    blanks.report()


def _print_table(report: dict[str, Any]) -> None:
    print(f"BLEU {report['bleu']:6.2f}  {report['bleu_signature']}")
    print(f"chrF {report['chrf']:6.2f}  {report['chrf_signature']}")
    print(f"exact matches {report['exact_match']:.2f}%, token error {report['token_error']:.2f}%")
    if "by_length" in report:
        print("\nsource words  sentences    BLEU    chrF")
        for group in report["by_length"]:
            words = f"{group['shortest']}-{group['longest']}"
            print(f"{words:>12} {group['sentences']:10} {group['bleu']:7.2f} {group['chrf']:7.2f}")
