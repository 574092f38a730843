"""Judging weights on the validation pairs, and keeping the best."""

import functools
import math
import warnings
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_attention._core.graphs import gains
from keras_attention._core.tensors import Tensor
from keras_attention.corpora._corpus import Pair
from keras_attention.errors import TruncationWarning
from keras_attention.evaluation import score_translations
from keras_attention.search import Greedy
from keras_attention.training._examples import BATCH_SPEC, Examples
from keras_attention.training._loss import batch_loss
from keras_attention.training._position import Position
from keras_attention.training._reporting import Reporter
from keras_attention.training._run_directory import RunDirectory
from keras_attention.training._settings import Settings
from keras_attention.training._shortlisting import choose_level
from keras_attention.training._treating import drop_harmful
from keras_attention.translation import Translator

_BATCH_TOKENS = 2048
_CHRF_NOISE = 0.01  # of its distance from 100


class Validator:
    """The best model is the one of highest chrF, or a later one of lower loss that comes near it.

    chrF is steadier than BLEU on a small set, and still tells apart outputs of a word or two. Even
    so it has lucky peaks, which would shut out the better models that follow.
    """

    def __init__(
        self,
        translator: Translator,
        pairs: Sequence[Pair],
        examples: Examples,
        settings: Settings,
        run: RunDirectory,
        reporter: Reporter,
    ) -> None:
        self._translator, self._pairs, self._settings = translator, pairs, settings
        self._run, self._reporter = run, reporter
        self._gains = gains(translator.model, translator.model.weights)
        self._batches = examples.dataset(examples.plan(_BATCH_TOKENS, seed=0, epoch=0))
        every_piece = np.arange(translator.model.projection.vocab_size, dtype=np.int32)

        def nll(sources: Tensor, labels: Tensor) -> Tensor:
            return batch_loss(translator.model, [(sources, labels)], every_piece, 0, False)[1]

        self._nll = tf.function(nll, BATCH_SPEC, autograph=False)

    def validate(self, weights: list[np.ndarray], position: Position) -> bool:
        """Note in `position` how `weights` did. False if their loss is not finite."""
        figures = self._measure(weights, position)
        if not math.isfinite(figures["loss"]):
            return False
        lower = position.lowest_loss is None or figures["loss"] < position.lowest_loss
        if lower:
            position.lowest_loss = figures["loss"]
        best = self._keep_if_best(figures, position)
        position.validations_without_gain += 1
        if lower or best:
            position.validations_without_gain = 0
        self._reporter.validated(position, figures, best, self._pairs, self._translations)
        if self._settings.average > 1:
            stored = map(np.multiply, weights, self._gains)
            self._run.write_snapshot(position.updates, list(stored))
            position.snapshots = [*position.snapshots, position.updates][-self._settings.average :]
        return True

    def try_average(self, position: Position) -> None:
        """Keep the mean of the last validated weights, if it beats the best single ones."""
        count = len(position.snapshots)
        if count < 2:
            return
        sums = functools.reduce(
            lambda first, second: list(map(np.add, first, second)),
            map(self._run.read_snapshot, position.snapshots),
        )
        means = [total / (count * gain) for total, gain in zip(sums, self._gains, strict=True)]
        figures = self._measure(means, position)
        self._reporter.averaged(count, figures, self._keep_if_best(figures, position))

    def finish(self) -> dict[str, float]:
        """Save the best model again, with those of its treatments and shortlist that do no harm."""
        translator, say = self._translator, self._reporter.say
        translator.set_weights(Translator.load(self._run.model).get_weights())
        drop_harmful(translator, self._settings, self._pairs, say)
        figures = {} if translator.shortlist is None else choose_level(translator, self._pairs, say)
        translator.save(self._run.model)
        return figures

    def _measure(self, weights: list[np.ndarray], position: Position) -> dict[str, float]:
        self._translator.model.set_weights(weights)
        totals = np.zeros(2)
        for sources, labels in self._batches:
            totals += (self._nll(sources, labels), np.count_nonzero(labels))
        with warnings.catch_warnings(action="ignore", category=TruncationWarning):
            sources = [pair.source for pair in self._pairs]
            self._translations = self._translator.translate(sources, Greedy())
        scores = score_translations(self._translations, [pair.target for pair in self._pairs])
        loss = float(totals[0] / totals[1])
        return {"epochs": position.epochs, "loss": loss, "bleu": scores.bleu, "chrf": scores.chrf}

    def _keep_if_best(self, figures: dict[str, float], position: Position) -> bool:
        chrf, highest = figures["chrf"], position.highest_chrf
        if position.best is not None and chrf <= highest:
            near = highest - chrf <= _CHRF_NOISE * (100 - highest)
            if not (near and figures["loss"] < position.best["loss"]):
                return False
        self._translator.save(self._run.model)
        position.best, position.highest_chrf = figures, max(chrf, highest)
        return True
