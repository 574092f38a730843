"""Scoring translations with sacreBLEU, and word alignments against gold links."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Collection, Sequence

import sacrebleu
from rapidfuzz.distance import Levenshtein

from keras_attention._core import checks
from keras_attention.errors import InputError
from keras_attention.text import _scripts
from keras_attention.text._normalization import compose

__all__ = ["LinkScores", "Scores", "score_by_length", "score_links", "score_translations"]

# sacreBLEU's others download a model.
_TOKENIZERS = ("13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab")
_LEAST_KANA = 0.1  # Japanese is about half kana; Chinese only quotes it
_SPACED_WORD = re.compile(rf"[^\W\d{_scripts.UNSPACED}{_scripts.HANGUL}]+")

_References = Sequence[str | Sequence[str]]
_Links = Sequence[Collection[tuple[int, int]]]


@dataclasses.dataclass(frozen=True)
class Scores:
    """Corpus-level scores from 0 to 100, with the signatures that make them comparable.

    Attributes:
        exact_match: The percentage of the translations that equal their reference, spacing aside.
        token_error: The insertions, deletions and substitutions that would make them so, for each
            100 tokens of the references. It can pass 100. Tokens stand between spaces, and each
            character of an unspaced script is one.
    """

    bleu: float
    chrf: float
    bleu_signature: str
    chrf_signature: str
    sentences: int
    exact_match: float
    token_error: float


@dataclasses.dataclass(frozen=True)
class LinkScores:
    """The alignment error rate, precision and recall of a corpus, each from 0 to 1."""

    aer: float
    precision: float
    recall: float
    sentences: int


def score_translations(
    translations: Sequence[str], references: _References, *, tokenize: str | None = None
) -> Scores:
    """The `Scores` of detokenized `translations`.

    Args:
        translations: Strings.
        references: For each translation, a string or a list of several. Exact matches and token
            error then go by the nearest.
        tokenize: sacreBLEU's tokenizer for BLEU. By default the references' script decides:
            "zh" for Chinese; "char" for Japanese, Korean, Thai, Lao, Khmer, Burmese and Tibetan;
            otherwise "13a".
    """
    _check_lists(translations=translations, references=references)
    bleu, chrf = bleu_metric(tokenize or _tokenizer_for(references)), sacrebleu.CHRF()
    lists = _as_lists(references)
    edits, lengths = zip(*map(_nearest, translations, lists), strict=True)
    streams = list(itertools.zip_longest(*lists))  # sacreBLEU takes None for a missing one
    return Scores(
        bleu=bleu.corpus_score(list(translations), streams).score,
        chrf=chrf.corpus_score(list(translations), streams).score,
        bleu_signature=bleu.get_signature().format(),
        chrf_signature=chrf.get_signature().format(),
        sentences=len(references),
        exact_match=100 * edits.count(0) / len(edits),
        token_error=100 * sum(edits) / max(sum(lengths), 1),
    )


def score_by_length(
    sources: Sequence[str],
    translations: Sequence[str],
    references: _References,
    *,
    width: int = 10,
    tokenize: str | None = None,
) -> dict[tuple[int, int], Scores]:
    """`score_translations` for the sources of 1 to `width` words, of the next `width`, and so on.

    Each character of an unspaced script counts as a word, and a blank source is in the first
    group. All groups use one tokenizer.

    Returns:
        The groups that are not empty, in order, by their `(shortest, longest)` length.
    """
    _check_lists(sources=sources, translations=translations, references=references)
    checks.whole_number("width", width)
    tokenize = tokenize or _tokenizer_for(references)
    groups = collections.defaultdict(list)
    for source, *pair in zip(sources, translations, references, strict=True):
        groups[max(_scripts.length_in_words(source) - 1, 0) // width].append(pair)
    return {
        (at * width + 1, (at + 1) * width): score_translations(
            *zip(*groups[at], strict=True), tokenize=tokenize
        )
        for at in sorted(groups)
    }


def score_links(links: _Links, sure: _Links, possible: _Links | None = None) -> LinkScores:
    """How well word alignments agree with gold ones (Och and Ney 2003, section 5).

        precision = |A ∩ P| / |A|,  recall = |A ∩ S| / |S|
        AER = 1 - (|A ∩ S| + |A ∩ P|) / (|A| + |S|)

    Each argument holds, for each sentence, its `(source word, target word)` links: `A`, `S` and
    `P` in turn. A sure link is always possible too. Counts are summed over the corpus.
    """
    possible = sure if possible is None else possible
    _check_lists(links=links, sure=sure, possible=possible)
    found, needed, allowed = (
        {(number, *link) for number, sentence in enumerate(corpus) for link in sentence}
        for corpus in (links, sure, possible)
    )
    recalled, correct = len(found & needed), len(found & (needed | allowed))
    return LinkScores(
        aer=1 - _ratio(recalled + correct, len(found) + len(needed)),
        precision=_ratio(correct, len(found)),
        recall=_ratio(recalled, len(needed)),
        sentences=len(links),
    )


def _tokens(text: str) -> list[str]:
    return _scripts.words(compose(text))  # a translator always writes accents composed


def _ratio(right: int, total: int) -> float:
    return right / total if total else 1.0  # of nothing, nothing is wrong


def _check_lists(**lists: Collection[object]) -> None:
    for name, items in lists.items():
        if isinstance(items, str):
            raise InputError(f"`{name}` must be a list. For one sentence, pass `[text]`.")
    sizes = {name: len(items) for name, items in lists.items()}
    if len(set(sizes.values())) > 1 or 0 in sizes.values():
        raise InputError(
            f"Scoring needs equally many of each, and at least one sentence. Received: {sizes}"
        )


def _as_lists(references: _References) -> list[list[str]]:
    lists = [[x] if isinstance(x, str) else list(x) for x in references]
    if not all(lists):
        raise InputError(f"Sentence {lists.index([]) + 1} has no reference.")
    return lists


def _nearest(text: str, references: Sequence[str]) -> tuple[int, int]:
    """The fewest edits that turn `text` into a reference, and that one's length."""
    found = _tokens(text)
    return min((Levenshtein.distance(found, x), len(x)) for x in map(_tokens, references))


def _tokenizer_for(references: _References) -> str:
    """The choice never depends on what is installed, so scores compare between machines."""
    text = "\n".join(each[0] for each in _as_lists(references))
    han, kana = _scripts.count(_scripts.HAN, text), _scripts.count(_scripts.KANA, text)
    others = _scripts.count(_scripts.HANGUL + _scripts.OTHER_UNSPACED, text)
    if han + kana + others <= len(_SPACED_WORD.findall(text)):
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
