"""Attention layers, encoders and decoders. They run on TensorFlow, JAX and PyTorch."""

from keras_attention.layers._attention import Attention
from keras_attention.layers._cells import BahdanauCell, ChoCell, LuongCell
from keras_attention.layers._decoder import Decoder
from keras_attention.layers._encoder import RecurrentEncoder
from keras_attention.layers._presets import (
    AdditiveAttention,
    LocalMAttention,
    LocalPAttention,
    MultiplicativeAttention,
)

__all__ = [
    "AdditiveAttention",
    "Attention",
    "BahdanauCell",
    "ChoCell",
    "Decoder",
    "LocalMAttention",
    "LocalPAttention",
    "LuongCell",
    "MultiplicativeAttention",
    "RecurrentEncoder",
]
