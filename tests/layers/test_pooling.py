"""`AttentionPooling` against its equation, alone and inside Keras's containers."""

import keras
import numpy as np
import pytest

from keras_attention import layers
from keras_attention.errors import InputError
from tests.support.tensors import (
    MEMORY_MASK,
    assert_close,
    normal,
    randomise,
    to_numpy,
    with_padding,
)

WEIGHTS = {"return_attention_scores": True}
# Two documents of three sentences: padding anywhere, and an empty sentence in each.
WORD_MASK = np.stack([MEMORY_MASK[[0, 5, 1]], MEMORY_MASK[[2, 3, 5]]])


def pool(layer, sequence, mask):
    """Yang et al. 2016 on one sequence: the pooled vector and the weights."""
    score, real = layer.attention.score, sequence[mask]
    query, w, u, v = to_numpy(
        [layer.query, score.query_dense.kernel, score.memory_dense.kernel, score.score_dense.kernel]
    )
    odds = np.exp(np.tanh(query @ w + real @ u) @ v)[:, 0]
    weights = np.zeros(len(sequence))
    weights[mask] = odds / odds.sum()
    return weights[mask] @ real, weights


def built(layer, width=4):
    layer.build((None, None, width))
    return randomise(layer)


def test_equals_the_equation_and_gives_padding_exactly_zero():
    layer, inputs = built(layers.AttentionPooling(units=5)), normal(6, 6, 4)
    pooled, weights = layer(with_padding(inputs, MEMORY_MASK), mask=MEMORY_MASK, **WEIGHTS)
    expected = [pool(layer, *row) for row in zip(inputs, MEMORY_MASK, strict=True)]
    assert_close([pooled, weights], list(map(np.array, zip(*expected, strict=True))))
    assert not to_numpy(weights)[~MEMORY_MASK].any()


def test_a_dot_score_compares_the_steps_with_the_query_itself():
    layer, inputs = built(layers.AttentionPooling("dot")), normal(2, 3, 4)
    odds = np.exp(inputs @ to_numpy(layer.query)[0])
    assert_close(layer(inputs, **WEIGHTS)[1], odds / odds.sum(1, keepdims=True))


@pytest.mark.parametrize("score", ["scaled_dot", "general", "concat", "location", "coverage"])
def test_any_score_gives_a_weighted_mean_of_the_real_steps(score):
    inputs, mask = normal(5, 6, 4), MEMORY_MASK[:5]
    pooled, weights = to_numpy(built(layers.AttentionPooling(score))(inputs, mask=mask, **WEIGHTS))
    assert_close([(weights * mask).sum(1), pooled], [np.ones(5), (weights[:, None] @ inputs)[:, 0]])


@pytest.mark.filterwarnings("error:.*mask")
def test_in_sequential_it_uses_the_mask_and_ends_it():
    class NoMask(keras.Layer):
        def call(self, inputs, mask=None):
            assert mask is None
            return inputs

    pooling = layers.AttentionPooling()
    model = keras.Sequential([keras.Input((None, 4)), keras.layers.Masking(), pooling, NoMask()])
    randomise(model)
    inputs = with_padding(normal(6, 6, 4), MEMORY_MASK, 0)
    expected = [pool(pooling, *row)[0] for row in zip(inputs, MEMORY_MASK, strict=True)]
    assert_close(model(inputs), np.array(expected))


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("shape", [(3, 6), (None, None)], ids=["fixed", "unknown"])
def test_a_hierarchy_passes_over_padded_words_and_sentences(shape, tmp_path):
    embedding = keras.layers.Embedding(9, 4, mask_zero=True)
    words, sentences = layers.AttentionPooling(dropout=0.1), layers.AttentionPooling()
    stack = [embedding, keras.layers.TimeDistributed(words), keras.layers.Masking(), sentences]
    model = randomise(keras.Sequential([keras.Input(shape, dtype="int32"), *stack]))
    ids = np.random.default_rng(0).integers(1, 9, WORD_MASK.shape, "int32") * WORD_MASK
    expected = []
    for document, mask in zip(to_numpy(embedding.embeddings)[ids], WORD_MASK, strict=True):
        vectors = np.array([pool(words, *row)[0] for row in zip(document, mask, strict=True)])
        expected.append(pool(sentences, vectors, mask.any(1))[0])
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(ids), np.array(expected))

    before = to_numpy(words.query).copy()
    model.compile("sgd", "mse")
    assert np.isfinite(model.train_on_batch(ids, normal(2, 4)))
    assert (to_numpy(words.query) != before).all()


def test_the_masks_of_time_distributed_fit():
    layer, inputs = built(layers.AttentionPooling()), normal(2, 3, 4)
    assert_close(layer(inputs, mask=WORD_MASK), layer(inputs, mask=WORD_MASK.any(-1)))
    by_row = to_numpy(layer(inputs, mask=np.array([True, False])))
    assert_close(by_row, np.stack([to_numpy(layer(inputs))[0], np.zeros(4)]))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: layers.AttentionPooling(units=0), "`units` must be"),
        (lambda: layers.AttentionPooling("cosine"), "`score` must be one of"),
        (lambda: layers.AttentionPooling()(keras.Input((4,))), "return_sequences=True"),
        (
            lambda: layers.AttentionPooling()(keras.Input((1, 2, 3, 4))),
            r"Received: \(None, 1, 2, 3",
        ),
        (lambda: layers.AttentionPooling("dot", units=3)(keras.Input((2, 4))), "equal width"),
        (lambda: layers.AttentionPooling()(normal(2, 3, 4), mask=MEMORY_MASK), "`mask` must have"),
        (lambda: layers.AttentionPooling()(normal(2, 6, 4), mask=MEMORY_MASK[0]), "same batch"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
