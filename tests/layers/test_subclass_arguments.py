"""A user's subclass reloads with its own arguments, though it has no `get_config`."""

import dataclasses

import keras
import numpy as np
import pytest
from keras import ops

import keras_attention
from keras_attention import layers, models, scores, search, windows
from keras_attention._storage import formats
from tests.support.own_parts import register
from tests.support.tensors import assert_close, normal, randomise


@register
class Scaled(layers.Cell):
    def __init__(self, units, attention, scale=1.0, squash=ops.tanh, mix=None, **kwargs):
        super().__init__(units, attention, **kwargs)
        self.scale, self.squash, self.mix = scale, squash, mix or keras.layers.Dense(units)

    def step(self, inputs, state, context):
        read = self.scale * context.attend(state[0])
        hidden = self.squash(self.mix(ops.concatenate([inputs, read], axis=-1)))
        return hidden, [hidden]


@register
class Renamed(Scaled):
    def __init__(self, half):
        super().__init__(2 * half, layers.Attention(), scale=half)


@register
class WithItsOwnConfig(Scaled):
    def __init__(self, units, attention, unsaved=None, **kwargs):
        super().__init__(units, attention, **kwargs)

    def get_config(self):
        return {**super().get_config(), "scale": self.scale}


@register
class PassingOn(layers.LuongCell):
    def __init__(self, *args, scale=1.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.scale = scale

    def readout(self, features, inputs):
        return self.scale * super().readout(features, inputs)


@register
class MakesItsOwn(layers.LuongCell):
    def __init__(self, units, **kwargs):
        super().__init__(units, layers.LocalMAttention(1), **kwargs)

    def get_config(self):
        return super().get_config()


@register
class SetsItsOwn(Scaled):
    def __init__(self, units, **kwargs):
        super().__init__(units, kwargs.pop("attention", None), **kwargs)
        self.attention = layers.Attention("additive")

    def get_config(self):
        return super().get_config()


@register
class Sharpened(scores.Additive):
    def __init__(self, sharpness=1.0, **kwargs):
        super().__init__(**kwargs)
        self.sharpness = sharpness

    def call(self, query, keys):
        return self.sharpness * super().call(query, keys)


@register
class Wider(windows.LocalM):
    def __init__(self, radius, extra=0, **kwargs):
        super().__init__(radius + extra, **kwargs)


@register
class Preset(layers.Attention):
    def __init__(self, radius=4, **kwargs):
        super().__init__("dot", windows.LocalM(radius), **kwargs)


@register
class WithoutKeywords(layers.Attention):
    def __init__(self, radius):
        super().__init__("dot", windows.LocalM(radius))


@register
class WithTheFirstCall(layers.Attention):
    """As release 0.1.0 had it."""

    def call(
        self,
        query,
        memory,
        query_mask=None,
        memory_mask=None,
        return_attention_scores=False,
        return_attention_details=False,
        training=False,
    ):
        return 2 * super().call(query, memory, query_mask, memory_mask, training=training)


@register
class WithAnOpenCall(layers.Attention):
    def call(self, query, memory, **kwargs):
        return 2 * super().call(query, memory, **kwargs)


@register
class OfObjects(scores.Score):
    def __init__(self, initializer, activation, mix):
        super().__init__()
        self.activation, self.mix = activation, mix
        self.bias = self.add_weight(shape=(4,), initializer=initializer)

    def call(self, query, keys):
        return ops.einsum("btw,bsw->bts", self.activation(self.mix(query) + self.bias), keys)


def of_objects():
    return OfObjects(keras.initializers.Ones(), keras.activations.elu, keras.layers.Dense(4))


def widened():
    window = Wider(1, extra=1)
    window.radius = 4
    return window


def decoding(cell):
    return lambda: layers.Decoder(cell())


SUBCLASSES = {
    "number": decoding(lambda: Scaled(4, layers.Attention(), 3.0, kernel_regularizer="l2")),
    "objects": decoding(
        lambda: Scaled(
            4, layers.Attention(), squash=keras.activations.relu, mix=keras.layers.Dense(4, "elu")
        )
    ),
    "renamed": decoding(lambda: Renamed(3)),
    "own_config": decoding(lambda: WithItsOwnConfig(4, layers.Attention(), object(), scale=3.0)),
    "passing_on": decoding(lambda: PassingOn(4, layers.LocalMAttention(1), rnn="gru", scale=3.0)),
    "makes_its_own": decoding(lambda: MakesItsOwn(4)),
    "sets_its_own": decoding(lambda: SetsItsOwn(4)),
    "score": lambda: layers.Attention(Sharpened(5.0, units=3)),
    "window": lambda: layers.Attention("dot", Wider(1, extra=1)),
    "without_keywords": lambda: WithoutKeywords(1),
    "first_call": WithTheFirstCall,
    "open_call": WithAnOpenCall,
    "score_of_objects": lambda: layers.Attention(of_objects()),
    "changed_window": lambda: layers.Attention("dot", widened()),
    "layer": lambda: Preset(1, name="mine", trainable=False),
}


@pytest.mark.parametrize("name", SUBCLASSES)
def test_it_reloads_and_gives_the_same(name, tmp_path):
    sequence, batch = keras.Input((7, 4)), normal(2, 7, 4)
    layer = SUBCLASSES[name]()
    model = randomise(keras.Model(sequence, layer(sequence, sequence)))
    model.save(tmp_path / "model.keras")
    reloaded = keras_attention.load_model(tmp_path / "model.keras")
    assert_close(reloaded(batch), model(batch))
    assert reloaded.get_layer(layer.name).trainable == layer.trainable


@register
class Pooling(layers.AttentionPooling):
    def __init__(self, size):
        super().__init__(units=size)


@register
class PoolingWithItsOwnConfig(layers.AttentionPooling):
    def __init__(self, size):
        super().__init__(units=size)

    def get_config(self):
        return {"size": self.units}

    @classmethod
    def from_config(cls, config):
        return cls(**config)


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("kind", [Pooling, PoolingWithItsOwnConfig])
def test_a_constructor_never_gets_the_format_version_and_the_layer_keeps_it(kind, tmp_path):
    first = [keras.layers.Embedding(9, 4, mask_zero=True), keras.layers.UpSampling1D()]
    model = randomise(keras.Sequential([keras.Input((None,), dtype="int32"), *first, kind(3)]))
    model.save(tmp_path / "model.keras")
    reloaded = keras_attention.load_model(tmp_path / "model.keras")
    assert_close(reloaded(np.array([[0, 4, 5, 0]])), model(np.array([[4, 5]])))
    assert reloaded.layers[-1].format_version == formats.VERSION


@pytest.mark.parametrize("kind", [WithTheFirstCall, WithAnOpenCall])
def test_a_call_of_its_own_still_gets_its_masks(kind):
    ids = keras.Input((None,), dtype="int32")
    states = keras.layers.Embedding(9, 4, mask_zero=True)(ids)
    model = randomise(keras.Model(ids, kind()(states * 1.0, states)))
    assert_close(model(np.array([[4, 5, 0, 0]]))[:, :2], model(np.array([[4, 5]])))


@register
@dataclasses.dataclass(frozen=True)
class Biased(search.Beam):
    bias: np.ndarray | None = None

    def propose(self, log_probabilities, uniform):
        return super().propose(log_probabilities + self.bias, uniform)


def test_a_search_is_told_from_another_by_the_whole_of_an_array(tmp_path):
    model, source = models.luong(9, 1200, units=4), np.array([[4, 5]])
    for favourite in (600, 601):  # both lie in the part that `repr` leaves out
        bias = np.where(np.arange(1200) == favourite, 0, -99).astype("float32")
        beam = Biased(1, bias, min_length=2, max_length=2)
        assert model.generate(source, beam).ids[0, 0, 0] == favourite
    ids = keras.Input((None,), dtype="int32")
    keras.Model(ids, models.Generator(model, beam)(ids)).save(tmp_path / "model.keras")
    assert keras_attention.load_model(tmp_path / "model.keras")(source)["ids"][0, 0, 0] == 601


def test_a_cell_with_too_few_states_is_told_how_to_have_more():
    class Forgetful(layers.Cell):
        def step(self, inputs, state, context):
            return state[1], state

    with pytest.raises(IndexError, match="state_size"):
        layers.Decoder(Forgetful(4))(normal(1, 2, 4), normal(1, 2, 4))
