"""Keras's layers, some operations and some hostile layers, as pieces of a graph.

A piece is made by a function without arguments, and maps one tensor to one tensor.
"""

import keras
import numpy as np
from keras import layers as builtin
from keras import ops

from keras_attention import layers

register = keras.saving.register_keras_serializable("a_user")


@register
class Gate(keras.Layer):
    """Keeps the steps apart, and does not say so."""

    def build(self, shape):
        self.scale = self.add_weight(shape=shape[-1:], initializer="zeros")

    def call(self, inputs):
        return inputs * ops.sigmoid(inputs * self.scale)


@register
class Reverse(keras.Layer):
    def call(self, inputs):
        return ops.flip(inputs, axis=1)


@register
class Halve(keras.Layer):
    def call(self, inputs):
        return ops.max_pool(inputs, 2, 2, "valid")


@register
class HalveWithItsMask(Halve):
    def compute_mask(self, inputs, mask):
        return mask if mask is None else mask[:, 1::2]


@register
class HalveAndClaim(Halve):
    """Says that each step stays in its place."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.supports_masking = True


@register
class Sleeper(Gate):
    """Reads the other steps, through a weight that starts at zero."""

    def call(self, inputs):
        return inputs + self.scale * ops.mean(inputs, axis=1, keepdims=True)


@register
class Positions(keras.Layer):
    def call(self, inputs):
        return inputs + ops.sin(ops.cumsum(ops.ones_like(inputs), axis=1))


@register
class DeclaredPositions(Positions):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.supports_masking = True


@register
class Centre(keras.Layer):
    """Takes the mask, and obeys it only if told to."""

    def __init__(self, obeys=True, **kwargs):
        super().__init__(**kwargs)
        self.obeys, self.supports_masking = obeys, True

    def call(self, inputs, mask=None):
        real = ops.ones_like(inputs)
        if self.obeys and mask is not None:
            real = real * ops.cast(mask, inputs.dtype)[..., None]
        return inputs - ops.sum(inputs * real, 1, True) / ops.sum(real, 1, True)


def of(name, *args, **kwargs):
    return lambda: getattr(builtin, name)(*args, **kwargs)


def function(apply, *makers):
    """`apply(x, *layers)`, on layers that are made once."""

    def make():
        parts = [maker() for maker in makers]
        return lambda x: apply(x, *parts)

    return make


def merged(name):
    return function(lambda x, join, a, b: join([a(x), b(x)]), of(name), DENSE, DENSE)


def recurrent(name, **options):
    return of(name, 2, return_sequences=True, **options)


def lambda_of(apply):
    return lambda: builtin.Lambda(apply, output_shape=lambda shape: (None, None, shape[-1]))


def of_any_rank(axes):
    """The layers that have a version for 1, 2 and 3 axes."""
    pieces = {
        "Conv{}D": of(f"Conv{axes}D", 3, 3, padding="same"),
        "Conv{}D of 1": of(f"Conv{axes}D", 3, 1),
        "Conv{}D valid": of(f"Conv{axes}D", 3, 2),
        "Conv{}D strided": of(f"Conv{axes}D", 3, 3, 2, "same"),
        "Conv{}D strided and valid": of(f"Conv{axes}D", 3, 3, 2),
        "Conv{}D dilated": of(f"Conv{axes}D", 3, 2, padding="same", dilation_rate=2),
        "Conv{}DTranspose": of(f"Conv{axes}DTranspose", 3, 3, 2, "same"),
        "Conv{}DTranspose valid": of(f"Conv{axes}DTranspose", 3, 3, 2),
        "AveragePooling{}D": of(f"AveragePooling{axes}D", 2),
        "AveragePooling{}D same": of(f"AveragePooling{axes}D", 3, 2, "same"),
        "MaxPooling{}D": of(f"MaxPooling{axes}D", 2),
        "MaxPooling{}D same": of(f"MaxPooling{axes}D", 3, 1, "same"),
        "Cropping{}D": of(f"Cropping{axes}D", 1),
        "ZeroPadding{}D": of(f"ZeroPadding{axes}D", 1),
        "UpSampling{}D": of(f"UpSampling{axes}D", 2),
        "SpatialDropout{}D": of(f"SpatialDropout{axes}D", 0.5),
        "AdaptiveAveragePooling{}D": of(f"AdaptiveAveragePooling{axes}D", 2),
        "AdaptiveMaxPooling{}D": of(f"AdaptiveMaxPooling{axes}D", 2),
    }
    for name in ("GlobalAveragePooling{}D", "GlobalMaxPooling{}D"):
        pieces[name] = function(lambda x, pool: x - pool(x), of(name.format(axes), keepdims=True))
    if axes < 3:
        pieces["DepthwiseConv{}D"] = of(f"DepthwiseConv{axes}D", 3, 2, "same")
        pieces["SeparableConv{}D"] = of(f"SeparableConv{axes}D", 3, 2)
    return {name.format(axes): make for name, make in pieces.items()}


DENSE, LSTM = of("Dense", 4), recurrent("LSTM")
SAME_CONVOLUTION = of("Conv1D", 4, 3, padding="same")
EACH_VECTOR = {
    **{
        name: of(name)
        for name in """ActivityRegularization BatchNormalization ELU GroupNormalization Identity
        LayerNormalization LeakyReLU RMSNormalization ReLU UnitNormalization""".split()  # noqa: SIM905
    },
    **{x: of(x, 0.5) for x in ("AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise")},
    **{x: merged(x) for x in ("Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract")},
    "Activation": of("Activation", "softmax"),
    "Concatenate": merged("Concatenate"),
    "Dense": DENSE,
    "GroupNormalization": of("GroupNormalization", 1),
    "Normalization": of("Normalization", None, mean=1.0, variance=2.0),
    "Rescaling": of("Rescaling", 0.5, 1.0),
    "Softmax": function(lambda x, softmax: softmax(x * 1.0), of("Softmax")),
    "TernaryDense": of("TernaryDense", 4),
    "a gate of the user's": Gate,
    "a gate of operations": function(lambda x: ops.where(x > 0, ops.softplus(x), ops.tanh(x))),
    "a mean": function(lambda x: x - ops.mean(x, axis=1, keepdims=True)),
    "a mean of the width": function(lambda x: x - ops.mean(x, axis=-1, keepdims=True)),
    "a sum": function(lambda x: x + 0.1 * ops.sum(x, axis=1, keepdims=True)),
    "a maximum": function(lambda x: x - ops.max(x, axis=1, keepdims=True)),
    "a slice of the width": function(lambda x: x[..., :2]),
    "a flip": function(lambda x: ops.flip(x, axis=1)),
    "a roll": function(lambda x: ops.roll(x, 1, axis=1)),
    "a running sum": function(lambda x: ops.cumsum(x, axis=1) * 0.1),
    "a reversal of the user's": Reverse,
    "a sleeper": Sleeper,
    "positions": Positions,
    "declared positions": DeclaredPositions,
}
SEQUENCES = {
    **EACH_VECTOR,
    **of_any_rank(1),
    **{name: recurrent(name) for name in ("GRU", "LSTM", "SimpleRNN")},
    "RNN": lambda: builtin.RNN(builtin.GRUCell(2), return_sequences=True),
    "LSTM backwards": recurrent("LSTM", go_backwards=True),
    "Bidirectional": lambda: builtin.Bidirectional(recurrent("GRU")()),
    "GRU from a state": function(
        lambda x, first, second: second(x, initial_state=[first(x)]), of("GRU", 2), recurrent("GRU")
    ),
    **{x: function(lambda x, f: f([x, x]), of(x)) for x in ("AdditiveAttention", "Attention")},
    "MultiHeadAttention": function(lambda x, f: x + f(x, x), of("MultiHeadAttention", 1, 2)),
    "GroupQueryAttention": function(lambda x, f: f(x, x), of("GroupQueryAttention", 2, 2, 1)),
    "Conv1D causal": of("Conv1D", 3, 3, padding="causal"),
    "Concatenate in time": function(lambda x, f: f([x, x * 2]), of("Concatenate", 1)),
    "Concatenate with an RNN": function(lambda x, f, g: f([x, g(x)]), of("Concatenate"), LSTM),
    "Concatenate on the batch": function(lambda x, f: f([x, x]), of("Concatenate", 0)),
    "Dot": function(lambda x, f, g: g([f([x, x]), x]), of("Dot", 2), of("Dot", (2, 1))),
    "EinsumDense": of("EinsumDense", "abc,cd->abd", (None, 4)),
    "Lambda": lambda_of(lambda x: x * x),
    "Lambda that cuts": lambda_of(lambda x: x[:, :10]),
    "Lambda that reverses": lambda_of(lambda x: ops.flip(x, axis=1)),
    "LayerNormalization of the steps": of("LayerNormalization", [1, 2], center=False, scale=False),
    "Masking": of("Masking", -1.0),
    "PReLU": of("PReLU", shared_axes=[1]),
    "Permute": function(lambda x, f: f(f(x)), of("Permute", (2, 1))),
    "Reshape in pieces": function(lambda x, f, g: g(f(x)), DENSE, of("Reshape", (-1, 2))),
    "Reshape in pairs": function(lambda x, f, g: g(f(x)), DENSE, of("Reshape", (-1, 8))),
    "SpectralNormalization": lambda: builtin.SpectralNormalization(DENSE()),
    "TimeDistributed": lambda: builtin.TimeDistributed(DENSE()),
    "a nested model": lambda: keras.Sequential([DENSE(), LSTM()]),
    "a residual convolution": function(lambda x, f, g: f(x) + g(x), DENSE, SAME_CONVOLUTION),
    "a sum with its reverse": function(lambda x: x + ops.flip(x, axis=1)),
    "differences": function(lambda x: x[:, 1:] - x[:, :-1]),
    "all but the first": function(lambda x: x[:, 1:]),
    "the first six": function(lambda x: x[:, :6]),
    "every other": function(lambda x: x[:, ::2]),
    "less the first": function(lambda x: x - ops.expand_dims(x[:, 0], 1)),
    "less the last": function(lambda x: x - ops.expand_dims(x[:, -1], 1)),
    "halving": Halve,
    "halving with its mask": HalveWithItsMask,
    "halving with a false claim": HalveAndClaim,
    "a layer that obeys its mask": Centre,
    "a layer that ignores its mask": lambda: Centre(obeys=False),
    "our encoder": lambda: layers.RecurrentEncoder(2),
    "our attention": function(lambda x, f: f(x, x), layers.Attention),
    "a masked convolution": lambda: layers.Masked(builtin.Conv1D(3, 3, padding="same")),
}
_OF_COLOURS = {
    **{
        name: of(name)
        for name in """AugMix AutoContrast ContrastLimitedAdaptiveHistogramEqualization CutMix
        Equalization MixUp Mosaic RandAugment RandomColorJitter RandomElasticTransform RandomErasing
        RandomFlip RandomGaussianBlur RandomGrayscale RandomInvert RandomPerspective RandomShear
        Solarization""".split()  # noqa: SIM905
    },
    **{
        name: of(name, 0.2)
        for name in """RandomBrightness RandomColorDegeneration RandomContrast RandomHue
        RandomRotation RandomSaturation RandomSharpness RandomZoom""".split()  # noqa: SIM905
    },
    **{name: of(name, 4, 4) for name in ("CenterCrop", "RandomCrop", "Resizing")},
    "RandomPosterization": of("RandomPosterization", 4),
    "RandomTranslation": of("RandomTranslation", 0.2, 0.2),
}
IMAGES = {
    **EACH_VECTOR,
    **of_any_rank(2),
    **{
        name: function(lambda x, f, g: g(f(x)), of("Dense", 3, "sigmoid"), make)
        for name, make in _OF_COLOURS.items()
    },
    "Concatenate side by side": function(lambda x, f: f([x, x * 2]), of("Concatenate", 2)),
    "Permute": of("Permute", (2, 1, 3)),
    "Reshape to a sequence": function(lambda x, f, g: g(f(x)), DENSE, of("Reshape", (-1, 4))),
    "TimeDistributed": lambda: builtin.TimeDistributed(DENSE()),
    "UpSampling2D bilinear": of("UpSampling2D", 2, interpolation="bilinear"),
    "a transposition": function(lambda x: ops.transpose(x, [0, 2, 1, 3])),
    "a mean of each column": function(lambda x: ops.mean(x, axis=1)),
    "each row by itself": lambda: layers.PerSegment(LSTM()),
}
VOLUMES = of_any_rank(3)


def available(pieces):
    """Those whose layers this version of Keras has."""
    return {
        name: make
        for name, make in pieces.items()
        if name[0].islower() or hasattr(builtin, name.split()[0])
    }


def paddings(real, filling, extra=4):
    """The one row of `real` three times: padded behind, in front and between, on each axis."""
    sizes = real.shape[1 : max(real.ndim - 1, 2)]
    batch = np.full((3, *(n + extra for n in sizes), *real.shape[1 + len(sizes) :]), filling, "f")
    for row, shift in enumerate([lambda at: 0, lambda at: extra - 1, lambda at: (at + 1) // 3]):
        places = ([at + min(shift(at), extra) for at in range(n)] for n in sizes)
        batch[row][np.ix_(*places)] = real[0]
    return batch.astype(real.dtype)
