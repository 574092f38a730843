"""A score and two windows as a user would write them, each with its equation in NumPy."""

import keras
import numpy as np
from keras import ops

from keras_attention import scores, windows
from tests.support import equations

register = keras.saving.register_keras_serializable(package="a_user")


@register
class Distance(scores.Score):
    """Makes a sublayer in `__init__`, and has no `build`."""

    def __init__(self, width, **kwargs):
        super().__init__(**kwargs)
        self.width = width
        self.project = keras.layers.Dense(width)

    def call(self, query, keys):
        return -ops.sum(ops.square(self.project(query)[:, :, None] - keys[:, None]), axis=-1)

    def equation(self, h, memory):
        return -np.square(equations.linear(self.project, h) - memory).sum(axis=1)

    def get_config(self):
        return {**super().get_config(), "width": self.width}


@register
class Gates(windows.Window):
    """Knows nothing of padding. It too makes a sublayer in `__init__`, and has no `build`."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.rescale = keras.layers.Dense(1, dtype="float32")

    def weigh(self, scores, view):
        gates = ops.sigmoid(self.rescale(scores[..., None])[..., 0])
        return ops.where(view.positions <= view.steps, gates, 0.0)

    def equation(self, e, step):
        gates = equations.sigmoid(equations.linear(self.rescale, e[:, None])[:, 0])
        return gates * (np.arange(len(e)) <= step)


@register
class Backwards(windows.Local):
    def centre(self, query, steps, lengths):
        return ops.maximum(lengths - 1 - steps, 0)

    def equation(self, e, step):
        centre = max(len(e) - 1 - step, 0)
        return equations.softmax(e, abs(np.arange(len(e)) - centre) <= self.radius)
