"""Keeping the general score, `hᵀ W m`, from saturating its softmax.

Adam moves all of `W`'s entries by about the learning rate at once, which changes a score by several
units in one update. The weights become one-hot within an epoch, and then pass on little gradient.
Starting `W` smaller and moving it more slowly is the same as dividing the score by a constant,
and leaves the layer's equation as it is.
"""

from typing import Any

from keras_attention import scores
from keras_attention.models import Seq2Seq

DAMPING = 1 / 8


def damped_weights(model: Seq2Seq) -> list[Any]:
    attention = model.decoder.attention
    return attention.score.weights if attention and type(attention.score) is scores.General else []
