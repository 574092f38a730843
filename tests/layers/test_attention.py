"""Heads, dropout, noise and details."""

import keras
import numpy as np
import pytest
from keras import ops

from keras_attention import layers, scores, windows
from tests.support import equations, mechanisms
from tests.support.tensors import (
    MEMORY_MASK,
    TARGET_MASK,
    assert_close,
    dtype_policy,
    normal,
    randomise,
    to_numpy,
)

QUERY, MEMORY = normal(6, 4, 3), normal(6, 6, 4, seed=1)
WEIGHTS = {"return_attention_scores": True}


def built(layer, query=QUERY, memory=MEMORY):
    layer.build(query.shape, memory.shape)
    return randomise(layer)


def test_heads_equal_the_multi_head_attention_of_keras():
    ours = built(layers.Attention("scaled_dot", num_heads=2))
    theirs = keras.layers.MultiHeadAttention(2, 2, use_bias=False, output_shape=4)
    theirs.build(QUERY.shape, MEMORY.shape)
    matrices = zip(ours.get_weights(), theirs.weights, strict=True)
    theirs.set_weights([matrix.reshape(weight.shape) for matrix, weight in matrices])
    query, memory, mask = QUERY[:5], MEMORY[:5], MEMORY_MASK[:5]
    allowed = np.repeat(mask[:, None], 4, axis=1)
    assert_close(
        ours(query, memory, memory_mask=mask, **WEIGHTS),
        theirs(query, memory, attention_mask=allowed, **WEIGHTS),
    )


@pytest.mark.parametrize(("score", "window"), [("additive", "local_p"), ("general", "local_m")])
def test_each_head_is_the_mechanism_on_its_own_projections(score, window):
    query, memory = QUERY[:1], normal(1, 14, 4)
    layer = built(mechanisms.attention(score, window, num_heads=2), query, memory)
    heads = layer.heads
    queries = np.split(equations.linear(heads.query_dense, query[0]), 2, axis=1)
    keys = np.split(equations.linear(heads.key_dense, memory[0]), 2, axis=1)
    values = np.split(equations.linear(heads.value_dense, memory[0]), 2, axis=1)
    weights = np.array(
        [
            [a for _, a in equations.attention(layer, *pair)]
            for pair in zip(queries, keys, strict=True)
        ]
    )
    context = equations.linear(heads.output_dense, np.hstack(weights @ values))
    assert_close(layer(query, memory, **WEIGHTS), (context[None], weights[None]))


@pytest.mark.parametrize("num_heads", [None, 2])
def test_a_query_without_a_target_axis_is_one_step_of_its_own_example(num_heads):
    layer = built(layers.Attention(num_heads=num_heads))
    context, weights = to_numpy(layer(QUERY[:, :1], MEMORY, **WEIGHTS))
    assert_close(layer(QUERY[:, 0], MEMORY, **WEIGHTS), (context[:, 0], weights[..., 0, :]))


def test_the_query_mask_reaches_the_loss():
    masked = keras.layers.Masking()(QUERY * TARGET_MASK[..., None])
    context, _ = layers.Attention()(masked, MEMORY, **WEIGHTS)
    errors = np.square(to_numpy(context) - 1).mean(axis=-1)
    loss = keras.losses.MeanSquaredError()(np.ones(context.shape), context)
    assert_close(loss, errors[TARGET_MASK].mean())


@pytest.mark.parametrize(
    ("score", "window"), [("general", "global"), ("general", "local_m"), ("coverage", "global")]
)
def test_dropout_drops_weights_and_scales_the_rest(score, window):
    # With the identity as the memory, the context is the weights that were used.
    query, memory = normal(50, 4, 3), np.tile(np.eye(14, dtype="float32"), (50, 1, 1))
    layer = built(mechanisms.attention(score, window, dropout=0.25, seed=0), query, memory)
    used, returned = to_numpy(layer(query, memory, **WEIGHTS, training=True))
    assert_close(used, np.where(used > 0, returned / 0.75, 0))
    assert (used[returned > 0] == 0).mean() == pytest.approx(0.25, abs=0.06)
    assert_close(layer(query, memory), returned)


def dropping_layers():
    attention = layers.Attention(dropout=0.5, seed=1)
    return {
        "encoder": layers.RecurrentEncoder(8, num_layers=2, dropout=0.5, seed=1),
        "cho": layers.Decoder(layers.ChoCell(8, dropout=0.5, seed=1)),
        "luong": layers.Decoder(layers.LuongCell(8, num_layers=2, dropout=0.5, seed=1)),
        "weights": layers.Decoder(layers.BahdanauCell(8, attention)),
        "hard": layers.Attention(window=windows.Hard(seed=1)),
        "monotonic": layers.Attention(window=windows.Monotonic(seed=1)),
    }


@pytest.mark.parametrize("name", ["encoder", "cho", "luong", "weights", "hard", "monotonic"])
def test_noise_is_drawn_anew_in_training_only_and_follows_its_seed(name):
    layer, twin = dropping_layers()[name], dropping_layers()[name]
    inputs = [QUERY] if name == "encoder" else [QUERY, MEMORY]
    for each in (layer, twin):
        each.build(*(x.shape for x in inputs))
        randomise(each)
    first, second = (to_numpy(layer(*inputs, training=True)) for _ in range(2))
    assert not np.allclose(first, second)
    assert_close(twin(*inputs, training=True), first)
    assert_close(layer(*inputs), twin(*inputs))
    assert layer(*(x[:2] for x in inputs), training=True).shape[0] == 2


def test_hard_attention_samples_from_the_softmax():
    layer = layers.Attention("dot", windows.Hard(seed=0))
    query, memory, mask = np.tile(normal(4), (1, 4000, 1)), MEMORY[2:3], MEMORY_MASK[2:3]
    options = {**WEIGHTS, "return_attention_details": True, "training": True}
    _, weights, details = to_numpy(layer(query, memory, memory_mask=mask, **options))
    expected = equations.softmax(memory[0] @ query[0, 0], mask[0])
    assert_close(weights, np.eye(6)[weights.argmax(axis=-1)], 0)
    assert_close(weights[0].mean(axis=0), expected, 0.025)
    assert_close(details["log_probability"], np.log(weights @ expected))
    assert_close(details["entropy"][0, 0], -expected[mask[0]] @ np.log(expected[mask[0]]))


def test_the_monotonic_expected_alignment_survives_a_long_source():
    """A running product of pass probabilities would underflow long before the second stop."""
    energies = np.full(3000, -30, "float32")
    energies[:60], energies[2900] = 3, 30
    memory = np.stack([energies, np.where(np.arange(3000) == 2900, 30, -30)], -1).astype("float32")
    layer = layers.Attention("dot", windows.Monotonic(noise=0, initial_offset=0))
    query = np.array([[[0, 1], [1, 0]]], "float32")
    _, weights = layer(query, memory[None], **WEIGHTS, training=True)
    assert_close(weights[0, :, 2900], np.ones(2))


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_sixteen_bits_do_not_round_positions(policy):
    with dtype_policy(policy):
        moving, predicting = layers.LocalMAttention(1, "dot"), layers.LocalPAttention(1, "dot")
    query, memory = np.zeros((1, 2052, 1), "float32"), np.zeros((1, 4099, 1), "float32")
    _, details = moving(query, memory, return_attention_details=True)
    assert_close(details["centre"][0], np.arange(2052), 0)
    _, weights = predicting(query[:, 0], memory, **WEIGHTS)
    assert_close(weights[0, 2048:2051], np.exp(-2 * np.array([1.5, 0.5, 0.5]) ** 2) / 3)


def test_a_local_window_scores_only_its_own_positions():
    class Counting(scores.Dot):
        def call(self, query, keys):
            pairs.append(query.shape[0] * query.shape[1] * keys.shape[1])
            return super().call(query, keys)

    pairs = []
    layers.LocalPAttention(2, Counting())(ops.ones((3, 7, 4)), ops.ones((3, 500, 4)))
    assert pairs == [3 * 7 * 5]


def test_a_part_that_was_thawed_inside_a_frozen_decoder_stays_so():
    decoder = layers.Decoder(layers.LuongCell(4), trainable=False)
    assert not decoder.attention.score.trainable
    decoder.attention.trainable = True
    copy = layers.Decoder.from_config(decoder.get_config())
    copy.build(QUERY.shape, MEMORY.shape)
    assert [id(x) for x in copy.weights if x.trainable] == [id(x) for x in copy.attention.weights]
