"""Each mechanism equals its paper, with random weights and NaN under every kind of padding."""

import keras
import numpy as np
import pytest

from keras_attention import layers, scores, windows
from tests.support import equations, mechanisms
from tests.support.tensors import (
    MEMORY_MASK,
    TARGET_MASK,
    assert_close,
    normal,
    randomise,
    to_numpy,
    with_padding,
)

LONG_MASK = np.hstack([MEMORY_MASK] * 3)


def check(layer, memory_mask=MEMORY_MASK, widths=(4, 4), training=False):
    query = with_padding(normal(*TARGET_MASK.shape, widths[0], seed=1), TARGET_MASK)
    memory = with_padding(normal(*memory_mask.shape, widths[1], seed=2), memory_mask)
    layer.build(query.shape, memory.shape)
    randomise(layer)
    decodes = isinstance(layer, layers.Decoder)
    attends = not decodes or layer.attention is not None
    masks = {"inputs_mask" if decodes else "query_mask": TARGET_MASK, "memory_mask": memory_mask}
    actual = layer(query, memory, **masks, return_attention_scores=attends, training=training)
    equation, width = (
        (equations.decoder, layer.cell.units) if decodes else (equations.attention, widths[1])
    )
    expected = equations.padded(
        equation, layer, query, memory, TARGET_MASK, memory_mask, width, training=training
    )
    assert_close(actual, expected if attends else expected[0])
    if attends:
        assert expected[1].any()
        real = TARGET_MASK[:, :, None] & memory_mask[:, None]
        assert not to_numpy(actual[1])[~real].any()


@pytest.mark.parametrize("window", mechanisms.WINDOWS)
@pytest.mark.parametrize("score", mechanisms.SCORES)
def test_every_score_with_every_window(score, window):
    check(mechanisms.attention(score, window), widths=(4, 4) if "dot" in score else (3, 4))


@pytest.mark.parametrize("window", ["local_m", "local_p", "relative"])
@pytest.mark.parametrize("score", mechanisms.SCORES)
def test_local_windows_that_gather_from_a_long_source(score, window):
    check(mechanisms.attention(score, window, max_length=8), LONG_MASK)


@pytest.mark.parametrize("mask", [MEMORY_MASK, LONG_MASK], ids=["whole", "gathered"])
def test_renormalised_local_p(mask):
    check(layers.LocalPAttention(1, units=7, renormalize=True), mask)


@pytest.mark.parametrize("mask", [MEMORY_MASK, LONG_MASK], ids=["whole", "gathered"])
@pytest.mark.parametrize("option", ["renormalize", "forward_only", "correct_drift"])
def test_a_relative_window_without_one_of_its_defaults(mask, option):
    check(layers.Attention(window=windows.Relative(1, **{option: False})), mask)


def test_sparse_weights_are_exact_zeros_and_keep_their_sum_under_huge_scores():
    query, memory = np.ones((1, 1), "float32"), np.float32([[[0.5], [1.0], [-1.0], [0.25]]])
    attend = layers.Attention("dot", "sparse")
    for shift in (0, 1e5):
        weights = attend(query, memory + np.float32(shift), return_attention_scores=True)[1]
        assert to_numpy(weights).tolist() == [[0.25, 0.75, 0, 0]]


@pytest.mark.parametrize("score", ["general", "location", "coverage"])
def test_monotonic_training_takes_the_expected_alignment(score):
    layer = mechanisms.attention(score, "monotonic", max_length=17)
    check(layer, LONG_MASK, training=True)


@pytest.mark.parametrize(
    ("preset", "score", "window"),
    [
        (lambda: layers.AdditiveAttention(5), scores.Additive, windows.Global),
        (lambda: layers.Attention("concat"), scores.Additive, windows.Global),
        (lambda: layers.MultiplicativeAttention(), scores.General, windows.Global),
        (lambda: layers.MultiplicativeAttention("dot"), scores.Dot, windows.Global),
        (lambda: layers.LocalMAttention(2), scores.General, windows.LocalM),
        (lambda: layers.LocalPAttention(2, "dot"), scores.Dot, windows.LocalP),
    ],
)
def test_presets(preset, score, window):
    layer = preset()
    assert (type(layer.score), type(layer.window)) == (score, window)
    check(layer)


@pytest.mark.parametrize(("rnn", "num_layers"), [("lstm", 2), ("gru", 1), ("simple", 2)])
@pytest.mark.parametrize("cell", [layers.ChoCell, layers.BahdanauCell, layers.LuongCell])
def test_cells(cell, rnn, num_layers):
    check(layers.Decoder(cell(5, rnn=rnn, num_layers=num_layers)), widths=(3, 4))


def test_luong_without_input_feeding():
    check(layers.Decoder(layers.LuongCell(5, input_feeding=False)), widths=(3, 4))


@pytest.mark.parametrize("cell", [layers.BahdanauCell, layers.LuongCell])
@pytest.mark.parametrize(
    ("score", "window"),
    [
        ("coverage", "local_m"),
        ("dot", "local_p"),
        ("location", "hard"),
        ("general", "monotonic"),
        ("location_aware", "relative"),
        ("additive", "sparse"),
    ],
)
def test_cells_with_each_window(cell, score, window):
    check(layers.Decoder(cell(4, mechanisms.attention(score, window))), LONG_MASK)


def test_a_given_initial_state():
    layer = layers.Decoder(layers.LuongCell(5, num_layers=2))
    inputs, memory, state = normal(1, 4, 3), normal(1, 6, 4), list(normal(4, 1, 5, seed=3))
    layer(inputs, memory, initial_state=state)
    steps = equations.decoder(randomise(layer), inputs[0], memory[0], state)
    assert_close(layer(inputs, memory, initial_state=state)[0], np.array([x for x, _ in steps]))


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize(
    ("rnn", "num_layers", "residual"), [("lstm", 2, False), ("gru", 2, True), ("simple", 1, False)]
)
def test_encoder(rnn, num_layers, residual, bidirectional):
    layer = layers.RecurrentEncoder(4, rnn, num_layers, bidirectional, residual=residual)
    inputs = with_padding(normal(*MEMORY_MASK.shape, 4 if residual else 3), MEMORY_MASK)
    layer.build(inputs.shape)
    randomise(layer)
    expected = np.zeros((*MEMORY_MASK.shape, 4))
    for row, real in enumerate(MEMORY_MASK):
        expected[row, real] = equations.encoder(layer, inputs[row, real])
    assert_close(layer(inputs, mask=MEMORY_MASK), expected)
    assert_close(layer(inputs[3:4]), expected[3:4])


@pytest.mark.parametrize("rnn", ["lstm", "gru", "simple"])
def test_recurrences_equal_those_of_keras(rnn):
    theirs = {
        "lstm": keras.layers.LSTM(4, return_sequences=True),
        "gru": keras.layers.GRU(4, return_sequences=True, reset_after=False),
        "simple": keras.layers.SimpleRNN(4, return_sequences=True),
    }[rnn]
    ours, inputs = layers.RecurrentEncoder(4, rnn, bidirectional=False), normal(2, 5, 3)
    ours.build(inputs.shape)
    theirs.build(inputs.shape)
    kernel, bias, *recurrent = randomise(ours).get_weights()
    theirs.set_weights([kernel, np.hstack(recurrent), bias])
    assert_close(ours(inputs), theirs(inputs))
