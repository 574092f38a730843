"""Mistakes fail early, saying what arrived and what is allowed."""

import keras
import numpy as np
import pytest

from keras_attention import layers, scores, windows
from keras_attention.errors import InputError
from tests.support.tensors import normal


def symbolic(*shape, dtype="float32"):
    return keras.KerasTensor(shape, dtype)


QUERY, MEMORY = symbolic(None, 5, 3), symbolic(None, 7, 4)


def decode(cell, **arguments):
    return layers.Decoder(cell)(symbolic(2, 5, 3), MEMORY, **arguments)


MISTAKES = {
    "`score`.*'dot'.*'cosine'": lambda: layers.Attention("cosine"),
    "`window`.*'local_p'.*'local'": lambda: layers.Attention(window="local"),
    "instance of `scores.Score`.*class": lambda: layers.Attention(scores.Dot),
    "instance of `windows.Window`.*Dot": lambda: layers.Attention(window=scores.Dot()),
    "`radius`.*at least 1.*0": lambda: layers.LocalMAttention(0),
    "`radius`.*whole.*2.5": lambda: windows.LocalP(2.5),
    "`radius`.*True": lambda: windows.LocalM(True),
    "`units`.*-1": lambda: layers.AdditiveAttention(-1),
    "`max_length`.*None": lambda: scores.Location(None),
    "`dropout`.*not including, 1.*1": lambda: layers.Attention(dropout=1),
    "`dropout`.*nan": lambda: layers.LuongCell(4, dropout=float("nan")),
    "`estimator`.*'reinforce'.*'gumbel'": lambda: windows.Hard("gumbel"),
    "`noise`.*-1": lambda: windows.Monotonic(-1),
    "`num_heads`.*Coverage": lambda: layers.Attention("coverage", num_heads=2),
    "`num_heads`.*Hard": lambda: layers.Attention(window="hard", num_heads=2),
    "`num_heads`.*width, 4.*3": lambda: layers.Attention(num_heads=3)(QUERY, MEMORY),
    "query width 3, memory width 4": lambda: layers.Attention("dot")(QUERY, MEMORY),
    "query width 5, memory width 4": lambda: decode(layers.LuongCell(5, layers.Attention("dot"))),
    r"`memory`.*\(None, 4\)": lambda: layers.Attention()(QUERY, symbolic(None, 4)),
    r"`query`.*\(2, 2, 2, 3\)": lambda: layers.Attention()(symbolic(2, 2, 2, 3), MEMORY),
    "`memory`.*known width": lambda: layers.Attention()(QUERY, symbolic(None, 7, None)),
    "same batch size.*2.*3": lambda: layers.Attention()(normal(2, 3), normal(3, 7, 4)),
    r"`memory_mask`.*\(None, 7\).*\(None, 5\)": lambda: layers.Attention()(
        QUERY, MEMORY, memory_mask=symbolic(None, 5, dtype="bool")
    ),
    r"`mask`.*\(2, 5\).*\(2, 4\)": lambda: layers.RecurrentEncoder(4)(
        normal(2, 5, 3), mask=np.ones((2, 4), bool)
    ),
    "`units` must be even.*5": lambda: layers.RecurrentEncoder(5),
    "`residual`.*`units`, 4.*3": lambda: layers.RecurrentEncoder(4, residual=True)(QUERY),
    "`rnn`.*'lstm'.*'LSTM'": lambda: layers.RecurrentEncoder(4, "LSTM"),
    "`num_layers`.*0": lambda: layers.ChoCell(4, num_layers=0),
    r"`inputs`.*\(None, 5\)": lambda: layers.RecurrentEncoder(4)(symbolic(None, 5)),
    "`cell`.*LuongCell.*GRUCell": lambda: layers.Decoder(keras.layers.GRUCell(4)),
    "`attention`.*'dot'": lambda: layers.LuongCell(4, "dot"),
    "no alignments": lambda: decode(layers.ChoCell(4), return_attention_scores=True),
    r"2 tensor\(s\).*\(2, 4\)": lambda: decode(layers.LuongCell(4), initial_state=symbolic(2, 4)),
    "`initial_state`.*same batch": lambda: decode(layers.ChoCell(4), initial_state=symbolic(1, 4)),
    "without a reward": lambda: layers.Attention(window=windows.Hard("reinforce"))(
        normal(2, 3), normal(2, 7, 4), training=True
    ),
    "cannot be called.*Decoder": lambda: layers.LuongCell(4)(QUERY, MEMORY),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_explained(message):
    with pytest.raises(InputError, match=message):
        MISTAKES[message]()


@pytest.mark.parametrize("make", [keras.Input, lambda shape: keras.ops.ones((2, *shape))])
def test_the_list_that_other_attention_layers_take_is_answered_with_our_call(make):
    with pytest.raises(InputError, match=r"layer\(decoder_outputs, encoder_outputs, return_"):
        layers.AdditiveAttention()([make((5, 4)), make((3, 4))])
