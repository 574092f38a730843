"""What a translator attended to in one sentence pair: weights, word links and pictures."""

from keras_attention.alignment._alignment import Alignment

__all__ = ["Alignment"]
