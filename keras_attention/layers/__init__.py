"""Attention layers, encoders and decoders. They run on TensorFlow, JAX and PyTorch."""

from keras_attention.layers._attention import Attention
from keras_attention.layers._cells import BahdanauCell, ChoCell, LuongCell
from keras_attention.layers._decoder import Decoder
from keras_attention.layers._encoder import RecurrentEncoder
from keras_attention.layers._forecaster import Forecaster
from keras_attention.layers._pooling import AttentionPooling
from keras_attention.layers._presets import (
    AdditiveAttention,
    LocalMAttention,
    LocalPAttention,
    MultiplicativeAttention,
)
from keras_attention.layers._sensor import GlimpseSensor
from keras_attention.layers._transformer_decoder import TransformerDecoder
from keras_attention.layers._transformer_encoder import TransformerEncoder
from keras_attention.layers._visual import (
    BaselineNetwork,
    CoreNetwork,
    GlimpseNetwork,
    LocationNetwork,
)

__all__ = [
    "AdditiveAttention",
    "Attention",
    "AttentionPooling",
    "BahdanauCell",
    "BaselineNetwork",
    "ChoCell",
    "CoreNetwork",
    "Decoder",
    "Forecaster",
    "GlimpseNetwork",
    "GlimpseSensor",
    "LocalMAttention",
    "LocalPAttention",
    "LocationNetwork",
    "LuongCell",
    "MultiplicativeAttention",
    "RecurrentEncoder",
    "TransformerDecoder",
    "TransformerEncoder",
]
