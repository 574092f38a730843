"""Running a model once, uncompiled, while the calls of its layers are watched."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np

from keras_attention._core.tensors import Nest

_ONE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def watching(stand_ins: Mapping[keras.Layer, Callable[..., Any]]) -> Iterator[None]:
    """A stand-in gets its layer, that layer's `call`, and the bound arguments."""
    # The scope keeps stateful layers and seeds from moving on.
    with _ONE_AT_A_TIME, contextlib.ExitStack() as wrapped, keras.StatelessScope():
        for layer, stand_in in stand_ins.items():
            wrapped.enter_context(_wrapping(layer, stand_in))
        yield


@contextlib.contextmanager
def _wrapping(layer: keras.Layer, stand_in: Callable[..., Any]) -> Iterator[None]:
    """Send this thread's calls of `layer` through `stand_in`. Other threads notice nothing."""
    call, thread, attributes = layer.call, threading.get_ident(), vars(layer)
    own_call = attributes.get("call")

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return call(*args, **kwargs)
        return stand_in(layer, call, inspect.signature(call).bind(*args, **kwargs))

    attributes["call"] = wrapper
    try:
        yield
    finally:
        del attributes["call"]
        if own_call is not None:
            attributes["call"] = own_call


def as_arrays(inputs: Nest, model: keras.Layer) -> Nest:
    """`inputs`, with lists of numbers or strings turned into arrays."""

    def convert(value: Any) -> Any:
        is_plain = isinstance(value, list | tuple) and all(
            map(np.isscalar, keras.tree.flatten(value))
        )
        return np.asarray(value) if is_plain else value

    if isinstance(inputs, Mapping):
        return {name: convert(value) for name, value in inputs.items()}
    if isinstance(inputs, list | tuple) and len(getattr(model, "inputs", ())) > 1:
        return list(map(convert, inputs))
    return convert(inputs)
