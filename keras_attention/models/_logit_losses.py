"""Keras's losses and metrics expect probabilities by default, and a model gives logits."""

import inspect
from typing import Any

import keras

from keras_attention.errors import InputError


def on_logits(given: Any, module: Any) -> Any:
    """One loss or metric of `module`, `keras.losses` or `keras.metrics`, as it must be for logits.

    A name or one of Keras's functions leaves that open, and so gets `from_logits=True`.
    """
    is_function = inspect.isfunction(given) and given.__module__.startswith("keras.")
    name = given.__name__ if is_function else given
    if not isinstance(name, str):
        config = given.get_config() if hasattr(given, "get_config") else {}
        if config.get("from_logits") is False:
            raise InputError(
                f"`{type(given).__name__}` expects probabilities, and this model gives logits. "
                "Pass it `from_logits=True`."
            )
        kind: Any = type(given)
    else:
        classes = (x for x in vars(module).values() if inspect.isclass(x))
        spelled = name.replace("_", "").lower()
        kind = next((x for x in classes if x.__name__.lower() == spelled), type(None))
        if "from_logits" in inspect.signature(kind.__init__).parameters:
            return kind(from_logits=True)
    if kind in (keras.losses.KLDivergence, keras.metrics.KLDivergence):
        raise InputError(
            "`KLDivergence` expects probabilities, and this model gives logits. Use "
            "`CategoricalCrossentropy(from_logits=True)`, which has the same gradient."
        )
    return given
