"""A user's subclass reloads with its own arguments, though it has no `get_config`."""

import keras
import pytest
from keras import ops

import keras_attention
from keras_attention import layers, scores, windows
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


def test_a_cell_with_too_few_states_is_told_how_to_have_more():
    class Forgetful(layers.Cell):
        def step(self, inputs, state, context):
            return state[1], state

    with pytest.raises(IndexError, match="state_size"):
        layers.Decoder(Forgetful(4))(normal(1, 2, 4), normal(1, 2, 4))
