"""The rule of each of Keras's layers, and of its common operations."""

from typing import Any

import keras

from keras_attention._core.subclassing import is_ours, package_of
from keras_attention.layers._padding import cures, rules
from keras_attention.layers._padding.calls import (
    Call,
    finds_masks,
    is_graph,
    is_symbolic,
    passed_inputs,
)
from keras_attention.layers._padding.effects import Rule
from keras_attention.layers._padding.unlisted import tried

# "{}" stands for 1, 2 and 3. A name that this version of Keras lacks is passed over.
_LAYERS: dict[Rule, str] = {
    rules.makes: "Embedding Masking",
    rules.keeps: """Activation ActivityRegularization AlphaDropout Dense Dropout ELU GaussianDropout
        GaussianNoise Identity LayerNormalization LeakyReLU Normalization ReLU RMSNormalization
        RandomBrightness RandomGrayscale RandomHue RandomInvert RandomPosterization RandomSaturation
        Rescaling Softmax Solarization SpatialDropout{}D TernaryDense UnitNormalization""",
    rules.counts: "BatchNormalization",
    rules.mixes: """AutoContrast ContrastLimitedAdaptiveHistogramEqualization Equalization
        GroupNormalization RandomColorDegeneration RandomColorJitter RandomContrast RandomErasing
        RandomGaussianBlur RandomSharpness""",
    rules.recurs: "Bidirectional ConvLSTM{}D GRU LSTM RNN SimpleRNN",
    rules.attends: "AdditiveAttention Attention GroupQueryAttention MultiHeadAttention",
    rules.joins: "Add Average Maximum Minimum Multiply Subtract",
    rules.concatenates: "Concatenate",
    rules.slides: """AveragePooling{}D Conv{}D Conv{}DTranspose DepthwiseConv{}D MaxPooling{}D
        SeparableConv{}D""",
    rules.on_each_axis("crop", "cropping"): "Cropping{}D",
    rules.on_each_axis("pad", "padding"): "ZeroPadding{}D",
    rules.on_each_axis("repeat", "size"): "UpSampling{}D",
    rules.reduces(rules.POOLS["average"]): "GlobalAveragePooling{}D",
    rules.reduces(rules.POOLS["max"]): "GlobalMaxPooling{}D",
    rules.permutes: "Permute",
    rules.reshapes: "Reshape",
    rules.flattens: "Flatten",
    rules.stops: """AdaptiveAveragePooling{}D AdaptiveMaxPooling{}D AugMix CenterCrop CutMix
        MaxNumBoundingBoxes MelSpectrogram MixUp Mosaic RandAugment RandomCrop RandomFlip
        RandomElasticTransform RandomPerspective RandomRotation RandomShear RandomTranslation
        RandomZoom RepeatVector Resizing STFTSpectrogram""",
    # What these do depends on their settings, or on what they hold.
    tried: """CategoryEncoding Discretization Dot EinsumDense FlaxLayer GRUCell HashedCrossing
        Hashing InputLayer IntegerLookup JaxLayer LSTMCell Lambda Layer PReLU Pipeline
        ReversibleEmbedding SimpleRNNCell SpectralNormalization StackedRNNCells StringLookup
        TFSMLayer TextVectorization TimeDistributed TorchModuleWrapper Wrapper""",
}
LAYERS = {
    getattr(keras.layers, name): rule
    for rule, names in _LAYERS.items()
    for name in {x.format(axes) for x in names.split() for axes in (1, 2, 3)}
    if hasattr(keras.layers, name)
}
# The class of an operation is not public, but its name is what every saved model holds.
_OPERATIONS: dict[Rule, str] = {
    rules.joins: """Absolute Add Cast Copy Divide Exp Gelu Log Maximum Minimum Multiply Negative
        Power Relu Sigmoid Silu Sqrt Square StopGradient Subtract Tanh TrueDivide Where""",
    rules.concatenates: "Concatenate",
    rules.flips: "Flip",
    rules.indexes: "GetItem",
    rules.permutes: "Transpose",
    rules.reduces(rules.POOLS["average"]): "Mean",
    rules.reduces(rules.POOLS["max"]): "Max",
    rules.reduces(cures.filled()): "Sum",
}
OPERATIONS = {name: rule for rule, names in _OPERATIONS.items() for name in names.split()}


def rule_for(call: Call) -> Rule | None:
    """None for a nested model or a wrapper. A subclass has its base's rule, if it acts alike."""
    layer, kind = call.operation, type(call.operation)
    if not isinstance(layer, keras.Layer):
        return OPERATIONS.get(kind.__name__, tried) if package_of(kind) == "keras" else tried
    if finds_masks(layer) and is_ours(kind.call):
        return None if hasattr(layer, "over_segments") else rules.finds
    if is_symbolic(passed_inputs(call).get("padding_mask")):
        return rules.backbone
    if is_graph(layer) or kind.call is keras.layers.TimeDistributed.call:
        return None
    if hasattr(layer, "is_all"):  # its output is a mask
        return rules.ends
    base: Any = next(x for x in kind.__mro__ if x in LAYERS)
    acts_alike = (kind.call, kind.compute_mask) == (base.call, base.compute_mask)
    return LAYERS[base] if acts_alike else tried
