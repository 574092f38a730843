"""Align the words of sentence pairs, from the model's attention.

Prints a line of links for each pair, in Pharaoh format: 2-3 links source word 2 to target word 3.
Words stand between spaces, and are counted from 0.

examples:
  keras-attention align runs/enfr --pairs test.en test.fr > test.links
  keras-attention align runs/enfr --pairs test.en test.fr --gold test.gold
  keras-attention align runs/enfr --pairs test.en test.fr --reverse runs/fren
"""

import argparse
import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_attention.cli import _models, _printing
from keras_attention.cli._corpus_arguments import add_corpus, add_reading_options, open_corpus
from keras_attention.corpora._corpus import Pair
from keras_attention.corpora._gold_links import read_gold_links
from keras_attention.errors import InputError

_CHUNK = 512


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _models.add_model(parser)
    add_corpus(parser, "--pairs", "the pairs to align", required=True)
    parser.add_argument(
        "--reverse",
        metavar="MODEL",
        help="a model of the other direction; the links on which both agree are more often right",
    )
    parser.add_argument(
        "--gold",
        type=Path,
        metavar="FILE",
        help="print the alignment error rate against these links, in Pharaoh or NAACL format",
    )
    parser.add_argument(
        "--swap-gold", action="store_true", help="the gold links have the target's index first"
    )
    parser.add_argument(
        "--json", action="store_true", help="print JSON, which also has each pair's score"
    )
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> None:
    corpus = open_corpus(arguments.pairs, arguments)
    _printing.print_in_utf8()
    if arguments.gold:
        _print_error_rate(list(corpus), arguments)
        return
    if arguments.swap_gold:
        raise InputError("--swap-gold goes with --gold.")
    for answer in _align(corpus, arguments):
        pharaoh = " ".join(f"{source}-{target}" for source, target in answer["links"])
        print(_printing.json_line(answer) if arguments.json else pharaoh)


def _align(pairs: Iterable[Pair], arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    pairs = iter(pairs)
    chunk = list(itertools.islice(pairs, _CHUNK))  # a bad file fails before the model is loaded
    names = [arguments.model] if arguments.reverse is None else [arguments.model, arguments.reverse]
    with contextlib.ExitStack() as stack:
        models = [
            stack.enter_context(_models.open_model(name, _models.Overrides.of(arguments)))
            for name in names
        ]
        while chunk:
            yield from _align_chunk(chunk, *models)
            chunk = list(itertools.islice(pairs, _CHUNK))


def _align_chunk(
    pairs: list[Pair], model: _models.Model, reverse: _models.Model | None = None
) -> Iterator[dict[str, Any]]:
    from keras_attention.alignment._alignment import read_alignment

    sources, targets = [pair.source for pair in pairs], [pair.target for pair in pairs]
    replies = model.ask("score", source=sources, target=targets)
    others: list[Any] = [None] * len(pairs)
    if reverse:
        answers = reverse.ask("score", source=targets, target=sources)
        others = list(map(read_alignment, answers, targets, sources))
        replies = [
            dataclasses.replace(reply, truncated=reply.truncated or answer.truncated)
            for reply, answer in zip(replies, answers, strict=True)
        ]
    _printing.warn_of_truncation(replies, (pair.line for pair in pairs))
    for reply, pair, other in zip(replies, pairs, others, strict=True):
        links = read_alignment(reply, pair.source, pair.target).links(other)
        yield {**pair._asdict(), "links": links, "score": reply.hypotheses[0].score}


def _print_error_rate(pairs: list[Pair], arguments: argparse.Namespace) -> None:
    from keras_attention.evaluation import score_links

    sure, possible = read_gold_links(arguments.gold, pairs, arguments.swap_gold)
    links = [answer["links"] for answer in _align(pairs, arguments)]
    scores = score_links(links, sure, possible)
    if arguments.json:
        print(_printing.json_line(dataclasses.asdict(scores)))
    else:
        print(f"AER {scores.aer:.4f}  precision {scores.precision:.4f}  recall {scores.recall:.4f}")
