"""Ready-made functional models. They run on TensorFlow, JAX and PyTorch."""

from keras_attention.models._recurrent import bahdanau, cho, luong
from keras_attention.models._seq2seq import Seq2Seq

__all__ = ["Seq2Seq", "bahdanau", "cho", "luong"]
