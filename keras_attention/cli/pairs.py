"""Print a corpus as it is read, one JSON object a pair.

These are the pairs that `train` gets. Standard error says which columns were taken, and what was
left out.

examples:
  keras-attention pairs train.en train.de | head
  keras-attention pairs cmn.txt.gz --swap
  keras-attention pairs memory.tmx --source en --target pt-BR > pairs.jsonl
"""

import argparse
import json
import logging
import sys

from keras_attention.cli._corpus_arguments import add_corpus, add_reading_options, open_corpus
from keras_attention.errors import InputError
from keras_attention.text._skips import Skips

_log = logging.getLogger(__name__)

# JSON allows these raw, but some readers end a line at them, and terminals act on them.
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_corpus(parser, "corpus", "the pairs")
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> None:
    corpus = open_corpus(arguments.corpus, arguments)
    skips, count = Skips(str(corpus)), 0
    quote = json.JSONEncoder(ensure_ascii=False).encode
    for pair in corpus:
        if skips.add_if_blank(*pair):
            continue
        text = f'{{"source": {quote(pair.source)}, "target": {quote(pair.target)}}}'
        text = text if text.isprintable() else text.translate(_ESCAPES)
        sys.stdout.buffer.write(text.encode() + b"\n")  # UTF-8, whatever the locale
        count += 1
    sys.stdout.flush()
    skips.report()
    if not count:
        raise InputError(f"{corpus} has no pair with text on both sides.")
    _log.info(f"{corpus}: {count:,} pair{'s' * (count > 1)}")
