"""Looking into a Keras model for its sublayers."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from keras_attention._core.sublayers import Dense


def layer_paths(model: keras.Layer) -> dict[keras.Layer, str]:
    """`model` and every layer under it, each with its shortest path."""
    paths, waiting = {model: ""}, collections.deque([model])
    while waiting:
        parent = waiting.popleft()
        # Keras has no public list of a plain layer's sublayers.
        for layer in _layers_in(list(vars(parent).values())):
            if layer not in paths:
                paths[layer] = f"{paths[parent]}/{layer.name}".removeprefix("/")
                waiting.append(layer)
    return paths


def gains(model: keras.Layer, variables: Sequence[keras.Variable]) -> list[float]:
    """For each of a model's variables, the factor that makes it what a file holds: see `Dense`."""
    found = {id(x.kernel): x.gain for x in layer_paths(model) if isinstance(x, Dense)}
    return [found.get(id(variable), 1.0) for variable in variables]


def _layers_in(value: Any) -> Iterator[keras.Layer]:
    if isinstance(value, keras.Layer):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _layers_in(item)
