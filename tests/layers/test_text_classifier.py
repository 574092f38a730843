"""Pooling in the `Sequential` classifiers that the manual advises."""

import keras
import numpy as np
import pytest

from keras_attention import layers
from tests.support.tensors import assert_close, randomise


def classifier(*reader):
    ids, embed = keras.Input((None,), dtype="int32"), keras.layers.Embedding(9, 4, mask_zero=True)
    pooling = layers.AttentionPooling()
    return randomise(keras.Sequential([ids, embed, *reader, pooling, keras.layers.Dense(1)]))


@pytest.mark.filterwarnings("ignore:.*mask")
def test_masking_finds_the_padding_behind_a_bidirectional():
    lstm = keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True))
    model = classifier(lstm, keras.layers.Masking())
    assert_close(model(np.array([[4, 5, 0, 0, 0]])), model(np.array([[4, 5]])))


def test_a_batch_with_no_steps_gives_the_bias():
    model = classifier(layers.RecurrentEncoder(4))
    bias = keras.ops.convert_to_numpy(model.layers[-1].bias)
    assert_close(model(np.zeros((2, 0), "int32")), np.tile(bias, (2, 1)))


@pytest.mark.tensorflow
def test_one_graph_answers_for_no_steps_and_for_some():
    import tensorflow as tf

    model = classifier(layers.RecurrentEncoder(4))
    graph = tf.function(model, input_signature=[tf.TensorSpec([None, None], tf.int32)])
    for ids in (np.zeros((2, 0), "int32"), np.array([[4, 5, 0]], "int32")):
        assert_close(graph(ids), model(ids))
