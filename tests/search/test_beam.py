"""Search on real models agrees with brute force and with teacher forcing."""

import itertools

import numpy as np
import pytest

from keras_attention import search
from tests.support import translators
from tests.support.translators import END, SOURCES, UNKNOWN, hypotheses, pad, tiny


@pytest.mark.parametrize(
    ("name", "length_penalty", "coverage_penalty"),
    [("cho", 0, 0), ("bahdanau", 1, 0), ("luong", 0.6, 0.3)],
)
def test_a_wide_beam_equals_exhaustive_search(name, length_penalty, coverage_penalty):
    model = tiny(name, vocabulary=6)
    every = [(*x, END) for n in range(4) for x in itertools.product([UNKNOWN, 4, 5], repeat=n)]
    penalties = {"length_penalty": length_penalty, "coverage_penalty": coverage_penalty}
    result = model.generate(SOURCES, search.Beam(len(every), n_best=6, max_length=4, **penalties))
    for row, source in enumerate(SOURCES):
        pairs = (model, np.tile(source, (len(every), 1)), pad(every))
        scores = translators.forced_log_probabilities(*pairs).sum(axis=1)
        scores /= np.array([len(x) for x in every]) ** length_penalty
        if coverage_penalty:
            coverage = translators.forced_alignments(*pairs).sum(axis=1)[:, source > 0]
            scores += coverage_penalty * np.log(np.minimum(coverage, 1)).sum(axis=1)
        best = np.argsort(-scores)[:6]
        assert hypotheses(result, row) == [every[i] for i in best]
        np.testing.assert_allclose(result.scores[row], scores[best], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param("cho", {"num_layers": 2}, marks=pytest.mark.slow),
        ("bahdanau", {"score": "coverage", "tie_embeddings": True}),
        pytest.param("bahdanau", {"score": "location", "window": "hard"}, marks=pytest.mark.slow),
        ("luong", {"window": "monotonic", "num_layers": 2, "seed": 1}),
        ("luong", {"window": "local_p", "radius": 1, "num_heads": 2}),
        ("luong", {"window": "local_m", "radius": 1, "score": "coverage"}),
        ("bahdanau", {"window": "sparse", "score": "location_aware"}),
        ("transformer", {"window": "relative", "radius": 1, "num_heads": 2, "num_layers": 2}),
    ],
    ids=str,
)
def test_each_hypothesis_equals_a_forced_rerun(name, options):
    """Whatever a mechanism carries from step to step must follow its beam."""
    beam = search.Beam(4, n_best=3, min_length=4, max_length=6)
    result = translators.assert_equals_teacher_forcing(tiny(name, **options), SOURCES, beam)
    assert name == "cho" or result.alignments.any()


def test_samples_equal_a_forced_rerun_and_follow_their_seed():
    model = tiny(score="coverage")

    def sample(seed):
        return search.Sample(n_best=4, min_length=5, max_length=5, temperature=2, seed=seed)

    first = translators.assert_equals_teacher_forcing(model, SOURCES, sample(1)).ids
    assert np.array_equal(model.generate(SOURCES, sample(1)).ids, first)
    others = [model.generate(SOURCES, sample(seed)).ids for seed in (2, None, None)]
    assert len({ids.tobytes() for ids in [first, *others]}) == 4
