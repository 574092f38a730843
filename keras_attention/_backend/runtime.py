"""Devices, assertions and `tf.data`, for which Keras has no operations."""

from collections.abc import Callable
from typing import Any

import keras

from keras_attention._core.tensors import Nest, Tensor
from keras_attention.errors import InputError


def compiles_each_length() -> bool:
    """Whether `jit_compile="auto"` would choose XLA over a graph that takes any length."""
    if keras.config.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return any(device.device_type == "GPU" for device in tf.config.list_physical_devices())


def refuse_if(condition: Tensor, message: str) -> None:
    """Raise an error when the condition is computed. Under JAX's or XLA's compiler, do nothing."""
    if keras.config.backend() == "tensorflow":
        import tensorflow as tf

        if not tf.executing_eagerly():
            tf.debugging.Assert(tf.logical_not(condition), [message])
            return
    try:
        holds = bool(condition)
    except (TypeError, RuntimeError):  # a tracer, or a tensor that has only a shape
        return
    if holds:
        raise InputError(message)


def is_dataset(data: Any) -> bool:
    return hasattr(data, "element_spec") and hasattr(data, "map")


def watch_dataset(dataset: Any, select: Callable[[Nest], Nest], watch: Callable[..., None]) -> Any:
    """A `tf.data.Dataset` that calls `watch(*select(batch))` on NumPy arrays before each batch."""
    import tensorflow as tf

    def watched(*batch: Nest) -> Nest:
        tensors = select(batch)
        if tensors and all(isinstance(x, tf.Tensor) for x in tensors):
            tf.numpy_function(watch, tensors, [])
        return batch if isinstance(dataset.element_spec, tuple) else batch[0]

    return dataset.map(tf.autograph.experimental.do_not_convert(watched))
