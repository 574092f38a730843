"""From the weights between words to links."""

import itertools

import numpy as np
import pytest

from keras_attention.alignment import Alignment, _word_links
from keras_attention.errors import InputError


def aligned(weights):
    """Of a pair whose words are one token each."""
    target, source = (["▁word"] * count for count in np.shape(weights))
    texts = (" ".join(["word"] * len(tokens)) for tokens in (source, target))
    return Alignment(*texts, [*source, "</s>"], [*target, "</s>"], np.pad(weights, (0, 1)))


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (4, 1), (3, 5), (5, 3)])
def test_the_posteriors_equal_a_sum_over_every_path(shape):
    emissions, (steps, words) = np.random.default_rng(0).random(shape), shape
    expected = np.zeros(shape)
    for path in itertools.product(range(words), repeat=steps):
        chance = emissions[range(steps), path].prod() / (1 + path[0]) / (words - path[-1])
        for before, after in itertools.pairwise(path):
            priors = [1 / (1 + abs(word - before - 1)) for word in range(words)]
            chance *= priors[after] / sum(priors)
        expected[range(steps), path] += chance
    np.testing.assert_allclose(_word_links._posteriors(emissions), expected / expected[0].sum())


@pytest.mark.parametrize("words", [7, 600])
def test_clear_attention_reorders_freely(words):
    order = np.random.default_rng(words).permutation(words)
    weights = np.eye(words)[order] + 0.01 / words
    expected = sorted(zip(order.tolist(), range(words), strict=True))
    assert aligned(weights).links() == aligned(weights).links(aligned(weights.T)) == expected


def test_a_word_in_doubt_goes_between_its_neighbours():
    weights = np.eye(6)
    weights[1] = [0, 0.4, 0, 0, 0.6, 0]
    assert aligned(weights).links() == [(at, at) for at in range(6)]


def test_a_word_that_could_be_anywhere_gets_no_link():
    assert not {target for _, target in aligned(np.ones((30, 30))).links()} & {14, 15}


def test_both_directions_keep_what_they_agree_on():
    """One word for two in each direction, and a last target word that only one side links."""
    forward = [[1, 0, 0], [1, 0, 0], [0, 0.5, 0.5], [0, 0, 1]]
    reverse = [[0.5, 0.5, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0]]
    assert aligned(forward).links(aligned(reverse)) == [(0, 0), (0, 1), (1, 2), (2, 2)]


def test_two_models_may_cut_a_text_at_different_words():
    assert _word_links.two_way(np.eye(4, 3), np.eye(2, 5)) == [(0, 0), (1, 1)]


def test_the_reverse_must_be_of_the_same_pair():
    with pytest.raises(InputError, match="must align 'word' to 'word word'"):
        aligned([[1, 0]]).links(aligned([[1, 0]]))
