"""Print a corpus as it is read, one JSON object a pair.

These are the pairs that `train` gets. Standard error says which columns were taken, and what was
left out.

examples:
  keras-attention pairs train.en train.de | head
  keras-attention pairs cmn.txt.gz --swap
  keras-attention pairs memory.tmx --source en --target pt-BR > pairs.jsonl
"""

import argparse
import logging
import sys

from keras_attention.cli import _printing
from keras_attention.cli._corpus_arguments import add_corpus, add_reading_options, open_corpus
from keras_attention.corpora._skips import Skips
from keras_attention.errors import InputError

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_corpus(parser, "corpus", "the pairs")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> None:
    corpus = open_corpus(arguments.corpus, arguments)
    skips, count = Skips(str(corpus)), 0
    _printing.print_in_utf8()
    for pair in corpus:
        if skips.add_if_blank(*pair):
            continue
        # Encoding two strings takes half as long as encoding an object.
        source, target = _printing.json_line(pair.source), _printing.json_line(pair.target)
        sys.stdout.write(f'{{"source": {source}, "target": {target}}}\n')
        count += 1
    sys.stdout.flush()
    skips.report()
    if not count:
        raise InputError(f"{corpus} has no pair with text on both sides.")
    _log.info(f"{corpus}: {count:,} pair{'s' * (count > 1)}")
