"""In front of our layers, padding is left out, or stopped with the remedy, or warned of."""

import functools
import warnings

import keras
import numpy as np
import pytest
from keras import layers as builtin
from keras import ops

import keras_attention
from keras_attention import layers, models
from keras_attention.errors import InputError, PaddingWarning
from keras_attention.layers._padding.calls import origin
from tests.support import pieces
from tests.support.tensors import assert_close, normal, randomise, to_numpy

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*does not support masking"),
    pytest.mark.filterwarnings("error::keras_attention.errors.PaddingWarning"),
]
ALONE = np.array([[4, 5, 6, 7]])
PADDED = pieces.paddings(ALONE, 0, extra=8)
BEHIND = PADDED[:1]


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


def assert_ignores_padding(model):
    assert_close(model(PADDED), np.repeat(to_numpy(model(ALONE)), len(PADDED), axis=0))


def weights_of(model, inputs):
    *_, weights = keras_attention.attention_weights(model, inputs).values()
    return weights


def reloaded(model, directory):
    model.save(directory / "model.keras")
    with warnings.catch_warnings():  # Keras builds each nested model as it stands
        warnings.filterwarnings("ignore", ".*does not support masking")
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
    assert (call.operation, call.kwargs, mask) == (layer, {"training": False}, None)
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
    assert_ignores_padding(reloaded(build(behind(both_ways), reader), tmp_path))


def residual(ids):
    states = embedding()(ids)
    for _ in range(40):  # 2 ** 40 paths
        states = ops.tanh(states) + states * 0.5
    return states


def by_hand(ids):
    return lstm()(builtin.Embedding(9, 4)(ids), mask=ops.not_equal(ids, 0))


def joined_in_time(ids):
    return builtin.Concatenate(axis=1)([behind(lstm)(ids), embedding()(ids)])


def joined(join, other):
    def apply(ids):
        states = embedding()(ids)
        return join([states, other(ids, states)])

    return apply


def value_first(ids):
    values, queries = embedding()(ids), builtin.UpSampling1D(2)(embedding()(ids))
    return builtin.MultiHeadAttention(1, 2)(value=values, query=queries)


def beside_keras_attention(ids):
    """Keras's layer takes the mask off `states`, for every layer that runs after it."""
    states = embedding()(ids)
    return states + builtin.MultiHeadAttention(1, 2)(states, states)


@pieces.register
class Embeds(keras.Layer):
    def __init__(self, adds_positions=False, **kwargs):
        super().__init__(**kwargs)
        self.embed, self.adds_positions = embedding(), adds_positions

    def build(self, shape):
        self.embed.build(shape)

    def call(self, ids):
        states = self.embed(ids) * 2
        return states + ops.cumsum(ops.ones_like(states), 1) if self.adds_positions else states


RIGHT = {
    "then_dense": behind(lstm, lambda: builtin.Dense(3), builtin.LayerNormalization),
    "with_states": lambda ids: lstm(return_state=True)(embedding()(ids))[0],
    "residual": residual,
    "concatenated": joined(builtin.Concatenate(), lambda ids, states: both_ways()(states)),
    "with_features": joined(builtin.Concatenate(), lambda ids, _: builtin.Embedding(9, 4)(ids)),
    "added": joined(builtin.Add(), lambda ids, _: builtin.Embedding(9, 4)(ids)),
    "joined_in_time": joined_in_time,
    "given_by_hand": by_hand,
    "from_inside_a_model": lambda ids: keras.Sequential([embedding(), both_ways()])(ids),
    "from_deep_inside": lambda ids: keras.Sequential([builtin.Identity(), embedding(), lstm()])(
        ids
    ),
    "from_inside_a_layer": lambda ids: Embeds()(ids),
    "cropped": behind(lstm, lambda: builtin.Cropping1D((1, 1))),
    "sliced": lambda ids: behind(lstm)(ids)[:, 1:],
    "value_first": value_first,
    "beside_keras_attention": beside_keras_attention,
    "behind_our_encoder": behind(lstm, lambda: layers.RecurrentEncoder(4), lstm),
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_mask_follows_the_steps_through_a_reload(name, tmp_path):
    assert_ignores_padding(reloaded(build(RIGHT[name]), tmp_path))


@pytest.mark.tensorflow
@pytest.mark.parametrize("is_functional", [True, False])
def test_a_mask_that_is_made_behind_a_tokenizer_in_a_nested_model(is_functional, tmp_path):
    vectorize, (inner, outer) = builtin.TextVectorization(), (beside((), "string") for _ in "ab")
    vectorize.adapt(["a dog runs"])
    encoder = keras.Sequential([inner, vectorize, embedding(), both_ways()])
    if is_functional:
        model = keras.Model(outer, pooled(keras.Model(inner, encoder.outputs[0])(outer)))
    else:
        model = keras.Sequential([outer, encoder, layers.AttentionPooling()])
    texts = ops.convert_to_tensor(["dog", "a dog runs"])
    alone = randomise(model)(texts[:1])
    assert_close(reloaded(model, tmp_path)(texts)[:1], alone)


def test_of_two_masks_either_makes_a_step_real():
    first, second = (keras.Input((None,), dtype="int32") for _ in range(2))
    model = keras.Model([first, second], pooled(behind(both_ways)(first) + behind(lstm)(second)))
    weights = weights_of(model, [np.array([[4, 5, 0, 0]]), np.array([[0, 5, 6, 0]])])
    assert (weights > 0).tolist() == [[True, True, True, False]]


@pytest.mark.parametrize("is_nested", [False, True])
def test_float_features_without_a_mask_have_no_say(is_nested):
    ids, features = keras.Input((None,), dtype="int32"), keras.Input((None, 4))
    inner = [keras.Input((None, 4)) for _ in range(2)]
    read = keras.Model(inner, pooled(builtin.Concatenate()(inner)))
    read = read if is_nested else lambda x: pooled(builtin.Concatenate()(x))
    model = keras.Model([ids, features], read([embedding()(ids), features]))
    assert ((weights_of(model, [PADDED, normal(3, 12, 4)]) > 0) == (PADDED > 0)).all()


@pytest.mark.parametrize("as_dict", [True, False])
def test_a_backbone_s_padding_mask_is_the_mask_of_its_sequences(as_dict, tmp_path):
    def named_inputs():
        return {x: keras.Input((None,), dtype="int32", name=x) for x in ("tokens", "padding_mask")}

    inner, outer = named_inputs(), named_inputs()
    states = builtin.Embedding(9, 4)(inner["tokens"])
    allowed = ops.expand_dims(ops.cast(inner["padding_mask"], "bool"), 1)
    states = builtin.MultiHeadAttention(1, 2)(states, states, attention_mask=allowed)
    backbone = keras.Model(inner if as_dict else list(inner.values()), states)
    model = keras.Model(outer, pooled(backbone(outer if as_dict else list(outer.values()))))
    batch = {"tokens": np.maximum(PADDED, 1), "padding_mask": np.minimum(PADDED, 1)}
    assert ((weights_of(reloaded(model, tmp_path), batch) > 0) == (PADDED > 0)).all()


def test_a_strided_convolution_of_an_image_keeps_its_real_columns():
    parts = [builtin.Masking(-1.0), builtin.Conv2D(2, 2, 2), layers.AttentionPooling()]
    with pytest.warns(PaddingWarning, match=parts[1].name):
        model = randomise(keras.Sequential([keras.Input((4, None, 1)), *parts]))
    image = normal(1, 4, 6, 1)
    assert_close(
        model(np.pad(image, [(0, 0), (0, 0), (0, 5), (0, 0)], constant_values=-1)), model(image)
    )


class Reads(keras.Layer):
    def __init__(self, declares=False):
        super().__init__(name="mine")
        self.supports_masking = declares

    def call(self, memory, query):
        return ops.matmul(ops.softmax(ops.einsum("bqd,bmd->bqm", query, memory)), memory)


class OverTime(keras.Layer):
    def __init__(self):
        super().__init__(name="mine")
        self.mix = builtin.Dense(12)

    def call(self, inputs):
        return ops.swapaxes(self.mix(ops.swapaxes(inputs, 1, 2)), 1, 2)


def beside(shape, dtype="float32"):
    return keras.Input(shape, dtype=dtype)


def cutting():
    return builtin.Lambda(lambda x: x[:, :512], output_shape=lambda shape: shape)


STOPPED = {
    "memory_first": (lambda x: Reads()(x, beside((None, 4))), "mine"),
    "declared_memory_first": (lambda x: Reads(True)(x, beside((None, 4))), "mine"),
    "reversed": (lambda x: pieces.Reverse(name="mine")(x), "mine"),
    "dense_over_time": (lambda x: OverTime()(embedding()(beside((12,), "int32"))), "mine"),
    "rolled": (lambda x: ops.roll(x, 1, axis=1), "roll"),
    "positions": (lambda x: Embeds(True, name="mine")(beside((None,), "int32")), "mine"),
    "gathered": (lambda x: ops.take_along_axis(x, beside((None, 1), "int32"), 1), "take_along"),
    "subwords_to_words": (lambda x: ops.einsum("bws,bsd->bwd", beside((None, None)), x), "einsum"),
    "on_the_batch": (lambda x: ops.concatenate([x, x], axis=0), "concatenate"),
    "adjacency": (lambda x: ops.matmul(beside((None, None)), x), "matmul"),
    "there_and_back": (lambda x: builtin.Permute((2, 1))(builtin.Permute((2, 1))(x)), "permute"),
    "cut": (lambda x: cutting()(x), "lambda"),
}


@pytest.mark.parametrize("name", STOPPED)
def test_without_a_rule_the_layer_in_the_way_and_the_remedies_are_named(name):
    apply, culprit = STOPPED[name]
    states = apply(behind(lstm)(keras.Input((None,), dtype="int32")))
    with pytest.raises(InputError, match=f"through '{culprit}.*`mask=True`.*supports_masking"):
        pooled(states)
    with pytest.raises(InputError, match="`memory_mask=True`"):
        layers.Attention()(beside((4,)), states)
    assert layers.AttentionPooling()(states, mask=True).shape == (None, 4)


def test_a_model_without_padding_meets_no_stop_no_warning_and_no_trial():
    class Untouchable(pieces.Reverse):
        def call(self, inputs):
            calls.append(inputs.shape)
            return super().call(inputs)

        def compute_output_shape(self, shape):
            return shape

    for first, batch in (([builtin.Embedding(9, 4)], BEHIND), ([], normal(1, 12, 4))):
        calls, parts = [], [builtin.Conv1D(4, 3, padding="same"), Untouchable(), lstm()]
        inputs = keras.Input((None, *batch.shape[2:]), dtype=batch.dtype.name)
        model = keras.Sequential([inputs, *first, *parts, layers.AttentionPooling()])
        assert not calls and weights_of(model, batch).all()


def test_true_makes_every_step_real_for_the_layers_that_follow_too(tmp_path):
    def read(x):
        return pooled(pieces.Reverse()(layers.Attention()(x, x, query_mask=True, memory_mask=True)))

    model = reloaded(build(behind(), read), tmp_path)
    assert all(x.all() for x in keras_attention.attention_weights(model, BEHIND).values())
    _, weights = layers.AttentionPooling()(embedding()(BEHIND), True, return_attention_scores=True)
    assert to_numpy(weights).all()


def test_a_fixed_length():
    pairs = behind(both_ways, lambda: layers.Masked(builtin.Reshape((6, 8))))
    weights = weights_of(build(pairs, steps=12), PADDED)
    assert (weights > 0).tolist() == [[True, True, False, False, False, False]] * 3


@pytest.mark.tensorflow
@pytest.mark.filterwarnings("ignore:.*HDF5")
@pytest.mark.parametrize("is_functional", [True, False])
def test_a_classifier_loads_from_an_h5_file(is_functional, tmp_path):
    model = build(behind(both_ways))
    if is_functional and "mask" in origin(origin(model.output)[0].args[0])[0].kwargs:
        pytest.skip("this version of Keras writes a mask of its own, which it cannot load")
    if not is_functional:
        parts = [embedding(), both_ways(), layers.AttentionPooling()]
        model = randomise(keras.Sequential([keras.Input((None,), dtype="int32"), *parts]))
    model.save(tmp_path / "model.h5")
    again = keras_attention.load_model(tmp_path / "model.h5")
    assert_close(again(ALONE), model(ALONE))
    assert_ignores_padding(again)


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


DOCUMENTS = np.array([[[4, 5, 0], [0, 0, 0], [0, 6, 0]], [[7, 0, 8], [4, 4, 5], [0, 0, 0]]])


def words():
    return layers.AttentionPooling(name="words")


HIERARCHIES = {
    "pooled": lambda: [embedding(), builtin.TimeDistributed(words())],
    "embedded_inside": lambda: [
        builtin.TimeDistributed(keras.Sequential([embedding(), lstm(), words()]))
    ],
    "encoded": lambda: [
        embedding(),
        *map(builtin.TimeDistributed, [layers.RecurrentEncoder(4), words()]),
    ],
}


@pytest.mark.parametrize("name", HIERARCHIES)
@pytest.mark.parametrize("is_functional", [True, False])
def test_time_distributed_gives_no_weight_to_padded_words_or_sentences(
    name, is_functional, tmp_path
):
    ids = keras.Input((3, 3), dtype="int32")
    parts = [*HIERARCHIES[name](), layers.AttentionPooling(name="sentences")]
    if is_functional:
        model = keras.Model(ids, functools.reduce(lambda x, part: part(x), parts, ids))
    else:
        model = keras.Sequential([ids, *parts])
    weights = keras_attention.attention_weights(reloaded(randomise(model), tmp_path), DOCUMENTS)
    assert ((weights["words"] > 0) == (DOCUMENTS > 0)).all()
    assert ((weights["sentences"] > 0) == DOCUMENTS.any(axis=-1)).all()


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
        lambda ids: lstm()(builtin.Embedding(9, 4)(ids)),
    ],
    ids=["ended_on_purpose", "repeated", "never_masked"],
)
def test_no_mask_is_made_up_for_other_steps(between):
    (weights,) = keras_attention.attention_weights(build(between, steps=12), BEHIND).values()
    assert weights.shape == (1, 12) and weights.all()


def test_a_given_mask_wins():
    everything = lambda x: ops.ones_like(x[:, :, 0], "bool")  # noqa: E731
    model = build(behind(lstm), lambda x: layers.AttentionPooling()(x, mask=everything(x)))
    assert all(x.all() for x in keras_attention.attention_weights(model, BEHIND).values())


def model_of(apply):
    inputs = keras.Input((None, 4))
    return keras.Model(inputs, apply(inputs))


MIXING = {
    "stacked": lambda x: lstm(name="culprit")(builtin.Identity()(x * 1.0)),
    "same_convolution": lambda x: builtin.Conv1D(4, 3, 1, "same", name="culprit")(x),
    "strided": lambda x: builtin.Conv1D(4, 2, 2, name="culprit")(x),
    "same_pooling": lambda x: builtin.AveragePooling1D(3, 2, "same", name="culprit")(x),
    "zeros_then_valid": lambda x: builtin.Conv1D(4, 3, name="culprit")(builtin.ZeroPadding1D(1)(x)),
    "grouped_queries": lambda x: builtin.GroupQueryAttention(2, 2, 1, name="culprit")(x, x * 1.0),
    "mean": lambda x: x - ops.mean(x, axis=1, keepdims=True),
    "attention_twice": lambda x: builtin.MultiHeadAttention(1, 2, name="culprit")(
        builtin.MultiHeadAttention(1, 2)(x, x), x
    ),
}


@pytest.mark.parametrize("name", MIXING)
def test_the_warning_is_true_and_its_remedy_works(name, tmp_path):
    body = model_of(MIXING[name])
    with pytest.warns(PaddingWarning, match="because of '(culprit|mean).*layers.Masked"):
        model = build(behind(lambda: body))
    if name != "attention_twice" or keras.version() >= "3.16":  # earlier ones stored the mask
        assert np.abs(to_numpy(model(PADDED) - model(ALONE))).max() > 1e-3
    assert_ignores_padding(reloaded(build(behind(lambda: layers.Masked(body))), tmp_path))


def test_what_masked_cannot_hide_is_told_to_be_replaced():
    for wrap in (lambda x: x, layers.Masked):
        with pytest.warns(PaddingWarning, match="'culprit'. Not even.*LayerNormalization"):
            build(behind(functools.partial(wrap, builtin.GroupNormalization(1, name="culprit"))))
    assert_ignores_padding(build(behind(builtin.LayerNormalization)))


def test_batch_statistics_that_count_the_padding_are_warned_of():
    def statistics(wrap):
        model = build(
            behind(lambda: builtin.Lambda(ops.tanh), lambda: wrap(builtin.BatchNormalization()))
        )
        return [to_numpy(model(ids, training=True)) for ids in (ALONE, BEHIND)]

    with pytest.warns(PaddingWarning, match="batch_normalization"):
        assert not np.allclose(*statistics(lambda x: x), atol=1e-3)
    assert_close(*statistics(layers.Masked), 1e-4)


def test_features_without_a_mask_may_have_read_the_padding_too():
    def read(ids, _):
        return builtin.Conv1D(4, 3, 1, "same", name="culprit")(builtin.Embedding(9, 4)(ids))

    def remedy(ids, _):
        convolution = layers.Masked(builtin.Conv1D(4, 3, 1, "same"))
        return convolution(builtin.Embedding(9, 4)(ids), mask=ops.not_equal(ids, 0))

    with pytest.warns(PaddingWarning, match="'culprit'.*mask=real"):
        build(joined(builtin.Concatenate(), read))
    assert_ignores_padding(build(joined(builtin.Concatenate(), remedy)))


class Head(keras.Layer):
    def __init__(self):
        super().__init__(name="head")
        self.pool = layers.AttentionPooling()

    def call(self, inputs):
        return self.pool(inputs)


HEADS = {
    "layer": Head,
    "model": lambda: keras.Sequential([layers.AttentionPooling(), builtin.Dense(2)], name="head"),
    "recurrent": lambda: keras.Sequential([lstm(), layers.AttentionPooling()], name="head"),
}


@pytest.mark.parametrize("name", HEADS)
def test_a_mask_that_is_dropped_in_front_of_a_block_is_warned_of_when_it_runs(name):
    dropping = behind(both_ways, lambda: builtin.Lambda(ops.tanh))
    with pytest.warns(PaddingWarning, match="in front of 'head'.*layers.Masked"):
        build(dropping, HEADS[name]()).predict(BEHIND, verbose=0)
    assert_ignores_padding(build(dropping, layers.Masked(HEADS[name]())))
    assert_ignores_padding(build(behind(), HEADS[name]()))


@pytest.mark.parametrize("inside", [pieces.SAME_CONVOLUTION, pieces.Reverse])
def test_a_nested_model_warns_only_once_a_mask_arrives(inside):
    block = keras.Sequential([keras.Input((None, 4)), inside(), layers.AttentionPooling()])
    block(normal(1, 3, 4))
    with pytest.warns(PaddingWarning, match=f"'{block.layers[0].name}'.*layers.Masked"):
        block(embedding()(BEHIND))


def test_layers_that_are_called_one_by_one_on_real_tensors():
    drops_masks(lstm())
    states, pool = both_ways()(embedding()(BEHIND)), layers.AttentionPooling()
    with pytest.warns(PaddingWarning, match="lacks its mask.*`mask=`"):
        pool(states)
    assert_close(pool(states, mask=BEHIND > 0), pool(states[:, :4]))
    layers.AttentionPooling()(normal(2, 3, 4))


@pytest.mark.tensorflow
def test_a_ragged_tensor_is_told_how_to_be_padded():
    import tensorflow as tf

    rows = tf.ragged.constant([[[1.0], [2.0]], [[3.0]]], ragged_rank=1)
    for ragged in (rows, keras.Input((None, 1), ragged=True)):
        with pytest.raises(InputError, match=r"x.to_tensor\(\).*sequence_mask"):
            layers.AttentionPooling()(ragged)
    with pytest.raises(InputError, match=r"to_tensor.*id 0"):
        models.luong(9, 9, units=4)([tf.ragged.constant([[4, 5], [6]]), np.array([[2], [2]])])
    mask = tf.sequence_mask(rows.row_lengths())
    assert_close(layers.AttentionPooling()(rows.to_tensor(), mask=mask)[1], [np.array([3.0])])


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
    with pytest.warns(PaddingWarning, match="is not followed inside 'mine'.*`mask=`"):
        Classifier(passes_mask=False).predict(BEHIND, verbose=0)
    with warnings.catch_warnings(action="error", category=PaddingWarning):
        assert np.isfinite(to_numpy(Classifier(passes_mask=True)(BEHIND))).all()
