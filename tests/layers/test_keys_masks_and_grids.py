"""`key`, `attention_mask`, `use_causal_mask` and grids, against the equations and against Keras."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_attention
from keras_attention import layers, windows
from keras_attention.errors import InputError
from keras_attention.layers._attention import candidates, sequences
from tests.support import equations, mechanisms
from tests.support.native import run_native
from tests.support.tensors import (
    MEMORY_MASK,
    TARGET_MASK,
    assert_close,
    normal,
    randomise,
    to_numpy,
    with_padding,
)

WEIGHTS = {"return_attention_scores": True}
LONG_MASK = np.hstack([MEMORY_MASK] * 3)
PAIRS = [
    ("general", "global"),
    ("additive", "sparse"),
    ("dot", "local_m"),
    ("additive", "local_p"),
    ("location_aware", "relative"),
    ("coverage", "hard"),
    ("general", "monotonic"),
]


def built(layer, *shapes):
    layer.build(*shapes)
    return randomise(layer)


@pytest.mark.parametrize(("score", "window"), PAIRS)
def test_keys_and_an_attention_mask_equal_the_equations(score, window, monkeypatch):
    monkeypatch.setattr(sequences, "MOST_NUMBERS", 200)  # so that additive scores come in chunks
    query = with_padding(normal(6, 4, 3), TARGET_MASK)
    memory, key = (with_padding(normal(6, 18, x, seed=x), LONG_MASK) for x in (5, 3))
    allowed = normal(6, 4, 18, seed=7) > -0.5
    layer = built(mechanisms.attention(score, window), query.shape, memory.shape, key.shape)
    context, weights = np.zeros((6, 4, 5)), np.zeros((6, 4, 18))
    for row, real in enumerate(LONG_MASK):
        attend = equations.Attending(layer, memory[row, real])
        for t in np.flatnonzero(TARGET_MASK[row]):
            found = attend(query[row, t], key[row, real], allowed[row, t, real])
            context[row, t], weights[row, t, real] = found
    actual = layer(
        query, memory, TARGET_MASK, LONG_MASK, key=key, attention_mask=allowed, **WEIGHTS
    )
    assert_close(actual, (context, weights))
    assert weights.any() and not to_numpy(actual[1])[~allowed].any()


@pytest.mark.parametrize("causal", [False, True])
def test_keras_attention_gives_the_same(causal):
    query, memory, key = normal(4, 6, 3), normal(4, 6, 5, seed=1), normal(4, 6, 3, seed=2)
    real = MEMORY_MASK[[0, 2, 3, 3]]  # where no query is left with nothing to read
    theirs = keras.layers.Attention()(
        [query, memory, key], mask=[real, real], use_causal_mask=causal
    )
    ours = layers.Attention("dot")(query, memory, real, real, key=key, use_causal_mask=causal)
    assert_close(ours, theirs)


def test_keras_multi_head_attention_gives_the_same():
    query, memory, key = normal(2, 5, 3), normal(2, 7, 4, seed=1), normal(2, 7, 6, seed=2)
    allowed = (normal(5, 7, seed=3) > 0) | (np.arange(7) == 0)
    ours = built(layers.Attention("scaled_dot", num_heads=2), query.shape, memory.shape, key.shape)
    theirs = keras.layers.MultiHeadAttention(2, 2, use_bias=False, output_shape=4)
    theirs.build(query.shape, memory.shape, key.shape)
    theirs.set_weights(
        [x.reshape(y.shape) for x, y in zip(ours.get_weights(), theirs.weights, strict=True)]
    )
    options = {"key": key, "use_causal_mask": True, **WEIGHTS}
    expected = theirs(query, memory, attention_mask=np.stack([allowed] * 2), **options)
    assert_close(ours(query, memory, attention_mask=allowed, **options), expected, 1e-4)


@pytest.mark.parametrize(("score", "window"), PAIRS)
def test_under_a_causal_mask_nothing_later_changes_a_step(score, window):
    """Neither what the later steps hold, nor how many of them there are."""
    sequence = with_padding(normal(6, 18, 4), LONG_MASK)
    layer = built(mechanisms.attention(score, window), sequence.shape, sequence.shape)

    def attend(steps):
        x, real = sequence[:, :steps], LONG_MASK[:, :steps]
        return to_numpy(layer(x, x, real, real, use_causal_mask=True, **WEIGHTS))

    (context, weights), (early_context, early_weights) = attend(18), attend(8)
    assert_close((context[:, :8], weights[:, :8, :8]), (early_context, early_weights))
    assert early_weights.any() and not np.triu(weights, 1).any()


def test_causal_local_m_reads_itself_and_the_real_steps_just_before():
    sequence = with_padding(normal(6, 18, 4), LONG_MASK)
    attend = layers.LocalMAttention(1, num_heads=2)
    _, weights = attend(sequence, sequence, LONG_MASK, LONG_MASK, use_causal_mask=True, **WEIGHTS)
    places = LONG_MASK.cumsum(axis=1)
    behind = places[:, :, None] - places[:, None]
    expected = np.isin(behind, [0, 1]) & LONG_MASK[:, :, None] & LONG_MASK[:, None]
    assert np.array_equal(to_numpy(weights) > 0, np.stack([expected] * 2, axis=1))


@pytest.mark.parametrize("window", ["local_m", "local_p", "relative"])
def test_local_attention_makes_no_table_of_all_pairs_unless_asked(window, monkeypatch):
    monkeypatch.delattr(candidates.GatheredPositions, "spread")
    monkeypatch.delattr(candidates.AllPositions, "score")
    sequence = normal(2, 20, 4)
    attend = mechanisms.attention("general", window)
    assert attend(sequence, sequence, use_causal_mask=True).shape == (2, 20, 4)


class Settling(windows.Local):
    """Goes on from the mean position of its last weights, and counts its steps."""

    has_state, state_size = True, 2

    def centre(self, query, steps, lengths, state):
        return state[..., 0] + state[..., 1]

    def next_state(self, state, weights, view):
        mean = ops.sum(weights * ops.cast(view.positions, "float32"), axis=-1)
        return ops.stack([mean, state[..., 1] + 1], axis=-1)


def test_a_users_window_sees_its_own_small_state_in_centre():
    attend = layers.Attention("additive", Settling(radius=1))
    returns = {"return_attention_details": True, **WEIGHTS}
    _, weights, details = to_numpy(attend(normal(2, 4, 3), normal(2, 20, 4), **returns))
    expected = np.pad(weights[:, :-1] @ np.arange(20), [(0, 0), (1, 0)]) + np.arange(4)
    assert_close(details["centre"], expected)


@pytest.mark.parametrize("query", [normal(6, 4, 3), normal(6, 3)], ids=["sequence", "one_step"])
@pytest.mark.parametrize("heads", [None, 2])
def test_a_grid_is_read_row_by_row_and_keeps_its_shape(query, heads):
    memory, key = (with_padding(normal(6, 6, x, seed=x), MEMORY_MASK) for x in (4, 5))
    flat = {"memory": memory, "key": key, "memory_mask": MEMORY_MASK}
    grid = {name: x.reshape(6, 2, 3, *x.shape[2:]) for name, x in flat.items()}
    allowed = normal(*query.shape[:-1], 6, seed=9) > -1
    attend = built(layers.Attention(num_heads=heads), query.shape, (6, 2, 3, 4), (6, 2, 3, 5))
    context, weights = to_numpy(attend(query, **flat, attention_mask=allowed, **WEIGHTS))
    allowed = allowed.reshape(*allowed.shape[:-1], 2, 3)
    expected = (context, weights.reshape(*weights.shape[:-1], 2, 3))
    assert_close(attend(query, **grid, attention_mask=allowed, **WEIGHTS), expected)


def test_pooling_reads_a_grid():
    grid = with_padding(normal(6, 6, 4), MEMORY_MASK).reshape(6, 2, 3, 4)
    pool = built(layers.AttentionPooling(), grid.shape)
    pooled, weights = to_numpy(pool(grid.reshape(6, 6, 4), MEMORY_MASK, **WEIGHTS))
    expected = (pooled, weights.reshape(6, 2, 3))
    assert_close(pool(grid, MEMORY_MASK.reshape(6, 2, 3), **WEIGHTS), expected)


def test_a_grid_may_come_from_convolutions_and_finds_a_mask_that_was_dropped():
    image, ids = keras.Input((8, 6, 1)), keras.Input((None, None), dtype="int32")
    embedded = keras.layers.Embedding(9, 4, mask_zero=True)(ids)
    grids = [keras.layers.Conv2D(4, 2, 2)(image), ops.tanh(embedded)]
    model = keras.Model([image, ids], [layers.AttentionPooling()(x, **WEIGHTS)[1] for x in grids])
    words = np.array([[[4, 5, 0], [6, 0, 0]]])
    on_image, on_words = to_numpy(randomise(model)([normal(1, 8, 6, 1), words]))
    assert on_image.shape == (1, 4, 3) and on_image.all()
    assert np.array_equal(on_words > 0, words > 0)


@pytest.fixture(scope="module")
def model_and_inputs():
    ids, image = (
        keras.Input((None,), dtype="int32", name="ids"),
        keras.Input((None, None, 2), name="image"),
    )
    allowed = keras.Input((None, None), dtype="bool", name="allowed")
    embedded = keras.layers.Embedding(9, 4, mask_zero=True)(ids)
    key = keras.layers.GRU(3, return_sequences=True)(embedded)
    options = {"key": key, "attention_mask": allowed, "use_causal_mask": True}
    states = layers.LocalPAttention(1, "additive")(embedded, embedded, **options)
    seen, weights = layers.Attention()(states, image, **WEIGHTS)
    model = keras.Model(
        {x.name: x for x in (ids, image, allowed)}, {"seen": seen, "weights": weights}
    )
    ids = (LONG_MASK * (np.arange(18) % 8 + 1)).astype("int32")
    return randomise(model), {
        "ids": ids,
        "image": normal(6, 2, 3, 2),
        "allowed": normal(6, 18, 18) > -1,
    }


def test_a_model_with_all_of_them_reloads_and_learns(model_and_inputs, tmp_path):
    model, inputs = model_and_inputs
    assert model.output["weights"].shape == (None,) * 4
    model.save(tmp_path / "model.keras")
    copy = keras_attention.load_model(tmp_path / "model.keras")
    assert_close(copy.predict_on_batch(inputs), model(inputs), 1e-4)
    trainer = keras.Model(copy.input, copy.output["seen"])
    trainer.compile("sgd", "mse")
    trainer.train_on_batch(inputs, normal(6, 18, 2))
    for new, old in zip(copy.get_weights(), model.get_weights(), strict=True):
        assert np.isfinite(new).all() and (new != old).any()


@pytest.mark.slow
@pytest.mark.tensorflow
def test_a_model_with_all_of_them_exports(model_and_inputs, tmp_path):
    model, inputs = model_and_inputs
    (reply,) = run_native(
        [(keras_attention.export_model(model, tmp_path), inputs, "serving_default")]
    )
    assert_close({name: np.array(x) for name, x in reply.items()}, model(inputs), 1e-4)


@pytest.mark.parametrize(
    ("query", "memory", "options", "message"),
    [
        ((2, 3, 4), (2, 5, 4), {"key": normal(2, 6, 4)}, r"`key`.*\(2, 5, 4\).*\(2, 6, 4\)"),
        ((2, 3, 4), (2, 5, 4), {"attention_mask": np.ones((2, 5, 3))}, r"\(2, 3, 5\).*\(2, 5, 3\)"),
        ((2, 4), (2, 5, 4), {"use_causal_mask": True}, "two sequences"),
        ((2, 3, 4), (2, 5, 5, 4), {"use_causal_mask": True}, "two sequences"),
    ],
)
def test_mistakes_are_explained(query, memory, options, message):
    with pytest.raises(InputError, match=message):
        layers.Attention()(normal(*query), normal(*memory), **options)
