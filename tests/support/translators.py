"""Tiny translation models with random weights, and what teacher forcing says of a hypothesis."""

import numpy as np

from keras_attention import models
from keras_attention.models._decoding import teacher_force
from tests.support.equations import log_softmax
from tests.support.tensors import randomise, to_numpy

PADDING, UNKNOWN, START, END = range(4)
SOURCES = np.array([[4, 5, 6, 7, 8], [0, 0, 8, 4, 4], [6, 0, 5, 0, 0]], "int32")


def tiny(name="luong", vocabulary=7, seed=0, **options):
    options = {"units": 6, "dropout": 0.0, **options}
    return randomise(getattr(models, name)(9, vocabulary, **options), seed)


def pad(rows):
    width = max(map(len, rows))
    return np.array([[*row, *[PADDING] * (width - len(row))] for row in rows], "int32")


def shifted(labels):
    """The decoder's inputs for `labels`."""
    inputs = np.hstack([np.full((len(labels), 1), START), labels[:, :-1]])
    return np.where(labels == PADDING, PADDING, inputs).astype("int32")


def forced_log_probabilities(model, sources, labels):
    """`log P` of each token of `labels`, and 0 at padding."""
    logits = to_numpy(model([sources, shifted(labels)])).astype("float64")
    chosen = np.take_along_axis(log_softmax(logits), labels[..., None], -1)[..., 0]
    return np.where(labels == PADDING, 0, chosen)


def forced_alignments(model, sources, labels):
    _, weights = teacher_force(model, sources, shifted(labels), return_attention_scores=True)
    weights = to_numpy(weights[0] if isinstance(weights, list) else weights)
    return weights.mean(axis=1) if weights.ndim == 4 else weights


def hypotheses(result, row):
    return [tuple(ids[:n]) for ids, n in zip(result.ids[row], result.lengths[row], strict=True)]


def assert_equals_teacher_forcing(model, sources, search, tolerance=1e-4):
    """Each hypothesis has the score and alignment that a forced rerun of it gives."""
    result = model.generate(sources, search)
    labels = result.ids.reshape(-1, result.ids.shape[-1])
    repeated = np.repeat(sources, search.n_best, axis=0)
    totals = forced_log_probabilities(model, repeated, labels).sum(axis=1)
    expected = totals / (labels != PADDING).sum(axis=1) ** search.length_penalty
    np.testing.assert_allclose(result.scores.ravel(), expected, tolerance, tolerance, False)
    if model.decoder.attention is None:
        assert result.alignments is None
    else:
        alignments = forced_alignments(model, repeated, labels).reshape(result.alignments.shape)
        np.testing.assert_allclose(result.alignments, alignments, tolerance, tolerance, False)
    return result
