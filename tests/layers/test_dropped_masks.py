"""A mask that Keras drops on the way to one of our layers is found again."""

import warnings

import keras
import numpy as np
import pytest
from keras import layers as builtin
from keras import ops

import keras_attention
from keras_attention import layers
from keras_attention._core.graphs import origin
from keras_attention._core.resizing import resizing_of
from keras_attention.errors import PaddingWarning
from tests.support.tensors import assert_close, normal, randomise, to_numpy

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*does not support masking"),
    pytest.mark.filterwarnings("error::keras_attention.errors.PaddingWarning"),
]
ALONE = np.array([[4, 5, 6, 7]])
BEHIND, IN_FRONT = np.pad(ALONE, [(0, 0), (0, 8)]), np.pad(ALONE, [(0, 0), (8, 0)])


def embedding():
    return builtin.Embedding(9, 4, mask_zero=True)


def lstm(**options):
    return builtin.LSTM(4, return_sequences=True, **options)


def both_ways():
    return builtin.Bidirectional(builtin.GRU(2, return_sequences=True))


def build(between, reader=lambda x: layers.AttentionPooling()(x), steps=None):
    ids = keras.Input((steps,), dtype="int32")
    return randomise(keras.Model(ids, reader(between(ids))))


def behind(*following):
    def apply(ids):
        states = embedding()(ids)
        for make in following:
            states = make()(states)
        return states

    return apply


def assert_ignores_padding(model, padded=(BEHIND, IN_FRONT)):
    for ids in padded:
        assert_close(model(ids), model(ALONE))


def reloaded(model, directory):
    model.save(directory / "model.keras")
    return keras_attention.load_model(directory / "model.keras")


def drops_masks(layer):
    if layer.supports_masking:
        pytest.skip("this version of Keras passes the mask on")


def test_the_origin_of_a_tensor():
    ids, layer = keras.Input((None,), dtype="int32"), lstm(return_state=True)
    embedded = embedding()(ids)
    layer(keras.Input((None, 4)))
    outputs = layer(embedded, training=False)
    call, mask = origin(outputs[2])
    assert (call.operation, call.position, call.kwargs, mask) == (
        layer,
        2,
        {"training": False},
        None,
    )
    assert call.args[0] is embedded and call.outputs[0] is outputs[0]
    assert origin(ids) == (None, None) and origin(embedded)[1].shape == (None, None)


def pooled(x):
    return layers.AttentionPooling()(x)


READERS = {
    "pooling": pooled,
    "attention": lambda x: pooled(layers.LocalPAttention(1)(x, x)),
    "by_keyword": lambda x: pooled(layers.Attention()(memory=x, query=x)),
    "recurrent_encoder": lambda x: pooled(layers.RecurrentEncoder(4)(x)),
    "transformer_encoder": lambda x: pooled(layers.TransformerEncoder(4)(x)),
    "decoder": lambda x: pooled(layers.Decoder(layers.LuongCell(4))(x, x)),
    "transformer_decoder": lambda x: pooled(layers.TransformerDecoder(4)(x, x)),
    "forecaster": lambda x: layers.Forecaster(layers.Decoder(layers.ChoCell(4)))(
        pooled(x), x, horizon=2
    ),
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_every_layer_finds_the_mask_and_keeps_it_through_a_reload(reader, tmp_path):
    assert_ignores_padding(reloaded(build(behind(both_ways), reader), tmp_path), [BEHIND])


def residual(ids):
    states = embedding()(ids)
    for _ in range(40):  # 2 ** 40 paths
        states = ops.tanh(states) + states * 0.5
    return states


def by_hand(ids):
    return lstm()(builtin.Embedding(9, 4)(ids), mask=ops.not_equal(ids, 0))


def joined_in_time(ids):
    return builtin.Concatenate(axis=1)([behind(lstm)(ids), embedding()(ids)])


SLICES = ("sliced", "first_six")
WAYS = {
    "then_dense": behind(lstm, lambda: builtin.Dense(3), builtin.LayerNormalization),
    "backwards": behind(lambda: lstm(go_backwards=True)),
    "time_distributed": behind(lambda: builtin.TimeDistributed(builtin.Dense(3))),
    "with_states": lambda ids: lstm(return_state=True)(embedding()(ids))[0],
    "residual": residual,
    "merged": lambda ids: builtin.Add()([builtin.Embedding(9, 4)(ids), behind(lstm)(ids)]),
    "joined_in_time": joined_in_time,
    "given_by_hand": by_hand,
    "nested": behind(lambda: keras.Sequential([both_ways()])),
    "from_inside_a_model": lambda ids: keras.Sequential([embedding(), both_ways()])(ids),
    "upsampled": behind(lstm, lambda: builtin.UpSampling1D(3)),
    "pooled_in_pairs": behind(lstm, lambda: builtin.MaxPooling1D(2)),
    "convolved": behind(lambda: builtin.Conv1D(3, 3)),
    "strided": behind(lambda: builtin.Conv1D(3, 2, strides=2)),
    "stacked_frames": behind(lstm, lambda: builtin.Reshape((-1, 8))),
    "sliced": lambda ids: behind(lstm)(ids)[:, 1:],
    "first_six": lambda ids: behind(lstm)(ids)[:, :6],
    "flipped": lambda ids: ops.flip(behind(lstm)(ids), axis=1),
}


@pytest.mark.parametrize("name", WAYS)
def test_the_mask_follows_the_steps(name, tmp_path):
    model = build(WAYS[name])
    if name not in SLICES:  # Keras cannot save a slice
        model = reloaded(model, tmp_path)
    assert_ignores_padding(model, [BEHIND] if name in SLICES else [BEHIND, IN_FRONT])


def test_a_lambda_that_reverses_the_steps():
    reverse = builtin.Lambda(lambda x: ops.flip(x, axis=1), output_shape=lambda shape: shape)
    assert_ignores_padding(build(behind(lstm, lambda: reverse)))
    assert_ignores_padding(build(behind(lambda: reverse)))


def test_a_fixed_length():
    model = build(behind(both_ways, lambda: builtin.Reshape((6, 8))), steps=12)
    (weights,) = keras_attention.attention_weights(model, BEHIND).values()
    assert (weights > 0).tolist() == [[True, True, False, False, False, False]]


@pytest.mark.parametrize("with_input", [True, False])
def test_a_sequential_model_learns_and_reloads(with_input, tmp_path):
    first = [keras.Input((None,), dtype="int32")] * with_input
    model = keras.Sequential([*first, embedding(), both_ways(), layers.AttentionPooling()])
    model.compile("adam", "mse")
    model.fit(BEHIND, normal(1, 4), verbose=0)
    (weights,) = keras_attention.attention_weights(reloaded(model, tmp_path), BEHIND).values()
    assert weights[0, :4].all() and not weights[0, 4:].any()


def test_a_mask_that_arrives_from_outside_a_nested_model(tmp_path):
    reader = keras.Sequential([both_ways(), layers.AttentionPooling()])
    assert_ignores_padding(reloaded(build(behind(), reader), tmp_path))


def test_sentences_that_are_all_padding_get_no_weight():
    words = builtin.TimeDistributed(layers.AttentionPooling())
    parts = [keras.Input((3, 2), dtype="int32"), embedding(), words]
    model = randomise(keras.Sequential([*parts, layers.AttentionPooling(name="sentences")]))
    weights = keras_attention.attention_weights(model, [[[4, 5], [0, 0], [6, 0]]])["sentences"]
    assert (weights > 0).tolist() == [[True, False, True]]


class Unmasked(keras.Layer):
    def call(self, inputs):
        return inputs * 2

    def compute_mask(self, inputs, mask):
        return None


@pytest.mark.parametrize(
    "between",
    [
        behind(lstm, Unmasked),
        behind(lambda: builtin.LSTM(4), lambda: builtin.RepeatVector(12)),
        behind(lambda: builtin.Dense(12), lambda: builtin.Permute((2, 1))),
        lambda ids: lstm()(builtin.Embedding(9, 4)(ids)),
    ],
    ids=["ended_on_purpose", "repeated", "transposed", "never_masked"],
)
def test_no_mask_is_made_up_for_other_steps(between):
    (weights,) = keras_attention.attention_weights(build(between, steps=12), BEHIND).values()
    assert weights.shape == (1, 12) and weights.all()


def test_a_given_mask_wins():
    everything = lambda x: ops.ones_like(x[:, :, 0], "bool")  # noqa: E731
    model = build(behind(lstm), lambda x: layers.AttentionPooling()(x, mask=everything(x)))
    assert all(x.all() for x in keras_attention.attention_weights(model, BEHIND).values())


@pytest.mark.parametrize(
    "second", [lambda: lstm(name="second"), lambda: builtin.Conv1D(4, 3, 1, "same", name="second")]
)
def test_a_layer_that_has_read_the_padding_is_named(second):
    drops_masks(lstm())
    with pytest.warns(PaddingWarning, match="but 'second' read it"):
        model = build(behind(both_ways, second))
    (weights,) = keras_attention.attention_weights(model, BEHIND).values()
    assert not weights[0, 4:].any()


class Classifier(keras.Model):
    def __init__(self, passes_mask):
        super().__init__(name="mine")
        self.passes_mask, self.embed = passes_mask, embedding()
        self.read, self.pool = lstm(name="reader"), layers.AttentionPooling()

    def call(self, ids):
        mask = ops.not_equal(ids, 0) if self.passes_mask else None
        return self.pool(self.read(self.embed(ids)), mask=mask)


def test_a_subclassed_model_is_warned_until_it_passes_the_mask():
    drops_masks(lstm())
    with pytest.warns(PaddingWarning, match="Inside 'mine'.*'reader' drops the mask"):
        Classifier(passes_mask=False).predict(BEHIND, verbose=0)
    with warnings.catch_warnings(action="error", category=PaddingWarning):
        assert np.isfinite(to_numpy(Classifier(passes_mask=True)(BEHIND))).all()


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_every_stride_is_told_from_the_lengths_that_it_gives(padding):
    inputs = keras.Input((None, 2))
    for stride in (*range(1, 11), 16, 32, 64):
        outputs = keras.layers.MaxPooling1D(stride, padding=padding)(inputs)
        resizing = resizing_of(origin(outputs)[0], inputs)
        rounded = np.ceil if padding == "same" else np.floor
        assert [resizing.length(n) for n in range(200)] == list(rounded(np.arange(200) / stride))
