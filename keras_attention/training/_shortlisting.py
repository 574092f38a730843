"""Giving a translator its shortlist, and finding out whether it may use it."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from keras_attention.corpora._corpus import Pair
from keras_attention.errors import TruncationWarning
from keras_attention.evaluation import Scores, score_translations
from keras_attention.training._examples import Examples
from keras_attention.training._lexicon import LEVELS, learn_entries
from keras_attention.translation import Translator
from keras_attention.translation._shortlist import Shortlist

_LEAST_PIECES = 1000  # that the targets use; among fewer, a search is quick already
_MOST_PAIRS = 1500
_MOST_BLEU_LOST = 0.1
_MOST_CHRF_LOST = 0.3  # BLEU cannot judge outputs of a word or two


def add_shortlist(translator: Translator, examples: Examples, fine_tuning: bool) -> None:
    """Learn it from `examples`, and leave it off until `choose_level` has tried it.

    A fine-tuned model can still translate its first corpus, which validation would not show. So
    it keeps its old entries beside the new ones, and gets none if it had none.
    """
    translator.use_shortlist = False
    if translator.model.output_layer is not None:  # a shortlist picks rows of one matrix
        return
    size = translator.model.projection.vocab_size
    counts = examples.target_counts(size)
    if translator.shortlist is not None:
        translator.shortlist.add(learn_entries(examples.shuffled(), counts))
    elif not fine_tuning and np.count_nonzero(counts) >= _LEAST_PIECES:
        translator.shortlist = Shortlist(size)
        translator.shortlist.add(learn_entries(examples.shuffled(), counts))


def choose_level(
    translator: Translator, pairs: Sequence[Pair], say: Callable[[str], None]
) -> dict[str, float]:
    """Turn on the shortest list that costs next to nothing under the default search, if any does.

    Returns:
        The BLEU with the whole vocabulary, and with the last list that was tried.
    """
    sources, references, _ = map(list, zip(*pairs[:_MOST_PAIRS], strict=True))

    def measure(use_shortlist: bool) -> Scores:
        translator.use_shortlist = use_shortlist
        with warnings.catch_warnings(action="ignore", category=TruncationWarning):
            return score_translations(translator.translate(sources), references)

    assert translator.shortlist is not None
    say("trying the shortlist on the validation pairs")
    exact = measure(use_shortlist=False)
    for level in range(len(LEVELS)):
        translator.shortlist.level = level
        found = measure(use_shortlist=True)
        translator.use_shortlist = (
            exact.bleu - found.bleu <= _MOST_BLEU_LOST
            and exact.chrf - found.chrf <= _MOST_CHRF_LOST
        )
        if translator.use_shortlist:
            break
    say(
        f"the shortlist is {'on' if translator.use_shortlist else 'off'}: beam search gives BLEU "
        f"{found.bleu:.2f}, chrF {found.chrf:.2f} with it, and {exact.bleu:.2f}, {exact.chrf:.2f} "
        "without"
    )
    return {"beam_bleu": exact.bleu, "shortlist_bleu": found.bleu}
