"""Scoring translations against references, with sacreBLEU."""

import dataclasses
from collections.abc import Sequence

import sacrebleu

from keras_attention.errors import InputError

__all__ = ["Scores", "score_translations"]


@dataclasses.dataclass(frozen=True)
class Scores:
    """Corpus-level scores from 0 to 100, with the signatures that make them comparable."""

    bleu: float
    chrf: float
    bleu_signature: str
    chrf_signature: str
    sentences: int


def score_translations(translations: Sequence[str], references: Sequence[str]) -> Scores:
    """BLEU and chrF of detokenized `translations`, with one reference for each."""
    if len(translations) != len(references) or not references:
        raise InputError(
            "Scoring needs one reference for each translation, and at least one. Received: "
            f"{len(translations)} translations and {len(references)} references."
        )
    bleu, chrf = sacrebleu.BLEU(force=True), sacrebleu.CHRF()
    return Scores(
        bleu=bleu.corpus_score(translations, [references]).score,
        chrf=chrf.corpus_score(translations, [references]).score,
        bleu_signature=bleu.get_signature().format(),
        chrf_signature=chrf.get_signature().format(),
        sentences=len(references),
    )
