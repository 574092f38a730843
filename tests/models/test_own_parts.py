"""Users' own scores, windows, encoders and float sources."""

import keras
import numpy as np
import pytest

import keras_attention
from keras_attention import layers, models, search
from tests.support import equations, own_parts, translators
from tests.support.native import run_native
from tests.support.reloading import run_reloaded
from tests.support.tensors import assert_close, normal, randomise, to_numpy, with_padding
from tests.support.translators import SOURCES, pad, shifted, tiny

BEAM = search.Beam(3, n_best=2, min_length=3, max_length=4)
LONG_SOURCES = np.hstack([SOURCES] * 3)
TARGETS = shifted(pad([[4, 5, 6, 3], [6, 3], [5, 5, 3]]))


def with_own_parts(name):
    window = own_parts.Gates() if name == "luong" else own_parts.Backwards(1)
    return tiny(name, score=own_parts.Distance(6), window=window)


@pytest.mark.parametrize("name", ["luong", "bahdanau"])
def test_an_own_score_and_window_work_in_each_cell_and_in_search(name):
    model = with_own_parts(name)
    inputs, memory = normal(3, 4, 6), normal(3, 15, 6, seed=1)
    masks = {"inputs_mask": TARGETS > 0, "memory_mask": LONG_SOURCES > 0}
    assert_close(
        model.decoder(inputs, memory, **masks, return_attention_scores=True),
        equations.padded(equations.decoder, model.decoder, inputs, memory, *masks.values(), 6),
        1e-4,
    )
    translators.assert_equals_teacher_forcing(model, LONG_SOURCES, BEAM)


@pytest.mark.tensorflow
@pytest.mark.slow
def test_an_own_score_and_window_reload_and_export(tmp_path):
    inputs = {"source_ids": LONG_SOURCES, "target_ids": TARGETS}
    both = [with_own_parts("luong"), with_own_parts("bahdanau")]
    expected = [model(list(inputs.values())) for model in both]
    jobs = [(model, list(inputs.values())) for model in both]
    assert_close(run_reloaded(jobs, tmp_path, modules=[own_parts.__name__]), expected)
    versions = [keras_attention.export_model(model, tmp_path / model.name) for model in both]
    replies = run_native([(version, inputs, "serving_default") for version in versions])
    assert_close([np.array(reply["logits"]) for reply in replies], expected)


def assemble(encoder, source_embedding=None, **options):
    decoder = layers.Decoder(layers.BahdanauCell(5))
    target_embedding = keras.layers.Embedding(7, 3)
    return randomise(
        models.Seq2Seq(encoder, decoder, source_embedding, target_embedding, **options)
    )


def masked(*following):
    return keras.Sequential([keras.layers.Masking(), *following])


@pytest.mark.parametrize(
    "parts",
    [
        lambda: (layers.RecurrentEncoder(4), keras.layers.Masking()),
        lambda: (layers.RecurrentEncoder(4), masked(keras.layers.Dense(3))),
        lambda: (masked(layers.RecurrentEncoder(4)), None),
        lambda: (keras.layers.GRU(4, return_sequences=True), keras.layers.Masking()),
        lambda: (masked(keras.layers.GRU(4, return_sequences=True)), None),
    ],
    ids=["masking", "in_the_embedding", "in_the_encoder", "keras_gru", "before_a_keras_gru"],
)
def test_the_padding_of_a_float_source_is_left_out(parts, tmp_path):
    assemble(*parts(), source_width=2).save(tmp_path / "model.keras")
    model = keras_attention.load_model(tmp_path / "model.keras")
    real = SOURCES > 0
    sources = with_padding(normal(3, 5, 2), real, 0)
    result = translators.assert_equals_teacher_forcing(model, sources, BEAM)
    assert not (result.alignments * ~real[:, None, None]).any()
    alone = model([sources[2:, real[2]], TARGETS[2:]])
    assert_close(model([sources, TARGETS])[2:], alone)


def test_600_readings_in_and_70_symbols_out():
    model = assemble(keras.layers.Conv1D(4, 3, strides=3), source_width=2)
    greedy = search.Greedy(min_length=70, max_length=70)
    result = translators.assert_equals_teacher_forcing(model, normal(2, 600, 2), greedy, 1e-3)
    assert result.alignments.shape == (2, 1, 70, 200)


def test_an_encoder_that_drops_the_mask_still_leaves_padding_out():
    encoder = keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True))
    model = assemble(encoder, keras.layers.Embedding(9, 3))
    alone = model([np.array([[6, 5]]), TARGETS[2:]])
    assert_close(to_numpy(model([SOURCES, TARGETS]))[2:], alone)


def test_a_hand_assembled_model_with_a_given_state_reloads(tmp_path):
    inputs = [keras.Input(shape) for shape in [(None, 3), (None, 4), (5,), (5,)]]
    decoder = layers.Decoder(layers.LuongCell(5))
    model = randomise(keras.Model(inputs, decoder(*inputs[:2], initial_state=inputs[2:])))
    model.save(tmp_path / "model.keras")
    arrays = [normal(2, 4, 3), normal(2, 6, 4), normal(2, 5), normal(2, 5, seed=1)]
    assert_close(keras_attention.load_model(tmp_path / "model.keras")(arrays), model(arrays))
