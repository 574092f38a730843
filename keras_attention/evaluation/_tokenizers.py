"""Choosing the tokenizer of BLEU."""

import re
from collections.abc import Iterable

import sacrebleu

from keras_attention._core import checks
from keras_attention.errors import InputError
from keras_attention.text import _scripts

# sacreBLEU's others download a model.
_TOKENIZERS = ("13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab")
_LEAST_KANA = 0.1  # Japanese is about half kana; Chinese only quotes it
_SPACED_WORD = re.compile(rf"[^\W\d{_scripts.UNSPACED}{_scripts.HANGUL}]+")


def tokenizer_for(references: Iterable[str]) -> str:
    """The choice never depends on what is installed, so scores compare between machines."""
    han = kana = others = spaced = 0
    for text in references:
        spaced += len(_SPACED_WORD.findall(text))
        han += _scripts.count(_scripts.HAN, text)
        kana += _scripts.count(_scripts.KANA, text)
        others += _scripts.count(_scripts.HANGUL + _scripts.OTHER_UNSPACED, text)
    if han + kana + others <= spaced:
        return "13a"
    return "zh" if han > others and kana < _LEAST_KANA * (han + kana) else "char"


def bleu_metric(tokenize: str, name: str = "tokenize") -> sacrebleu.BLEU:
    checks.one_of(name, tokenize, _TOKENIZERS)
    try:
        return sacrebleu.BLEU(force=True, tokenize=tokenize)
    except RuntimeError:
        raise InputError(
            f"The tokenizer {tokenize} needs more packages: pip install 'sacrebleu[{tokenize[:2]}]'"
        ) from None
