"""Keras's own `model.export`, with lengths that vary."""

import keras
import numpy as np
import pytest

from keras_attention import layers
from tests.support.tensors import assert_close, randomise


@pytest.mark.skipif(keras.config.backend() == "torch", reason="PyTorch exports fixed shapes")
def test_a_saved_model_takes_any_length(tmp_path):
    import tensorflow as tf

    ids = keras.Input((None,), dtype="int32")
    states = keras.layers.Embedding(9, 4, mask_zero=True)(ids)
    for attend in (layers.AdditiveAttention(), layers.LocalPAttention(1)):
        states = attend(states, states)
    model = randomise(keras.Model(ids, layers.AttentionPooling()(states)))
    model.export(str(tmp_path), verbose=False)
    exported = tf.saved_model.load(str(tmp_path))
    for shape in ((1, 2), (3, 17)):
        batch = np.random.default_rng(0).integers(0, 9, shape, "int32")
        assert_close(exported.serve(batch).numpy(), model(batch), 1e-4)
