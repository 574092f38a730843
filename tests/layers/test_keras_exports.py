"""Keras's own `model.export`, with lengths that vary."""

import keras
import numpy as np
import pytest

from keras_attention import layers, models, scores, search
from tests.support import mechanisms
from tests.support.tensors import assert_close, randomise


@pytest.mark.skipif(keras.config.backend() == "torch", reason="PyTorch exports fixed shapes")
def test_a_saved_model_takes_any_length(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # TensorFlow aborts on a flag that is JAX's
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


def on_litert(model, path):
    """This interpreter has the builtin operations alone."""
    from ai_edge_litert.interpreter import Interpreter

    model.export(f"{path}.tflite", format="litert", verbose=False)
    run = Interpreter(f"{path}.tflite").get_signature_runner()
    names = sorted(run.get_input_details())
    return lambda inputs: list(run(**dict(zip(names, inputs, strict=True))).values())


def on_onnx_runtime(model, path):
    import onnxruntime

    model.export(f"{path}.onnx", format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(f"{path}.onnx")
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


class NotTheFirst(scores.Dot):
    def call(self, query, keys):
        later = keras.ops.arange(keras.ops.shape(keys)[1]) > 0
        return keras.ops.where(later, super().call(query, keys), -np.inf)


def every_mechanism():
    ids = keras.Input((None,), dtype="int32")
    states = keras.layers.Embedding(9, 4, mask_zero=True)(ids)
    pairs = zip(mechanisms.SCORES, mechanisms.WINDOWS, strict=True)
    attentions = [mechanisms.attention(*pair) for pair in pairs]
    attentions.append(layers.Attention(NotTheFirst()))
    contexts = [attend(states, states) for attend in attentions]
    contexts.append(mechanisms.attention("location", "global", max_length=3)(states, states))
    heads = layers.Attention("additive", num_heads=2)(states, states, use_causal_mask=True)
    pooled = layers.AttentionPooling()(heads)[:, None] + heads
    return keras.Model([ids], keras.ops.concatenate([*contexts, pooled], axis=-1))


def beam_search():
    ids, beam = keras.Input((None,), dtype="int32"), search.Beam(2, min_length=2, max_length=4)
    return keras.Model([ids], models.Generator(models.luong(9, 9, units=4), beam)(ids)["ids"])


MODELS = {
    "attention": every_mechanism,
    "luong": lambda: models.luong(9, 9, units=4),
    "bahdanau": lambda: models.bahdanau(9, 9, units=4),
    "transformer": lambda: models.transformer(9, 9, units=4, num_layers=1, num_heads=2),
    "search": beam_search,
}
EXPORTS = [(name, on_onnx_runtime) for name in MODELS]
EXPORTS += [(name, on_litert) for name in ("attention", "luong", "bahdanau")]


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize(("name", "runtime"), EXPORTS)
def test_another_runtime_gives_the_same_results(name, runtime, tmp_path):
    model, generator = randomise(MODELS[name]()), np.random.default_rng(0)
    batches = [
        [generator.integers(0, 9, shape, "int32") for _ in model.inputs]
        for shape in ((1, 1), (1, 2), (3, 17))
    ]
    expected = list(map(model, batches))
    run = runtime(model, tmp_path / name)
    assert_close(list(map(run, batches)), expected, 1e-4)
