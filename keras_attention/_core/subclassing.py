"""Saving the arguments of a user's subclass that has no `get_config`.

Keras does that too, but not once a base defines `get_config`, as ours do. An argument that the
subclass adds would be left out, and would reload as its default.
"""

import functools
import inspect
from typing import Any

import keras

from keras_attention._core.sublayers import deserialize_parts

_OF_EVERY_LAYER = {"name", "trainable", "dtype", "format_version"}


def package_of(definition: Any) -> str:
    return definition.__module__.partition(".")[0]


def is_ours(definition: Any) -> bool:
    """Whether this package defines a class or a function."""
    return package_of(definition) == package_of(is_ours)


class Subclassable(keras.Layer):
    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        reads_as_usual = is_ours(cls.from_config) or package_of(cls.from_config) == "keras"
        if reads_as_usual and is_ours(cls.get_config) and not is_ours(cls.__init__):
            _save_arguments(cls)


def _save_arguments(cls: Any) -> None:
    usual_new, usual_config = cls.__new__, cls.get_config

    def applies(subclass: Any) -> bool:
        return subclass.get_config is get_config and subclass.from_config.__func__ is from_config

    def new(subclass: Any, *args: Any, **kwargs: Any) -> Any:
        layer, bind = usual_new(subclass, *args, **kwargs), inspect.signature(cls.__init__).bind
        if applies(subclass):
            # In a container, Keras would take a layer among them for one more sublayer.
            vars(layer)["_given"] = functools.partial(bind, None, *args, **kwargs)
        return layer

    def get_config(layer: Any) -> dict[str, Any]:
        config = usual_config(layer)
        return _of_arguments(vars(layer)["_given"](), config) if applies(type(layer)) else config

    def from_config(subclass: Any, config: dict[str, Any]) -> Any:
        if applies(subclass):
            others = {*getattr(subclass, "_PARTS", ()), *_OF_EVERY_LAYER}
            config = deserialize_parts(config, *config.keys() - others)
        return super(cls, subclass).from_config(config)

    cls.__new__, cls.get_config = staticmethod(new), get_config
    cls.from_config = classmethod(from_config)


def _of_arguments(given: inspect.BoundArguments, usual: dict[str, Any]) -> dict[str, Any]:
    given.apply_defaults()
    arguments: dict[str, Any] = {}
    kept = usual.keys() & _OF_EVERY_LAYER & given.arguments.keys()
    for name, parameter in list(given.signature.parameters.items())[1:]:
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= given.arguments[name]
            kept |= usual.keys() & _OF_EVERY_LAYER
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            arguments[name] = given.arguments[name]
        elif given.arguments[name]:  # only the base knows their names
            kept |= usual.keys() - arguments.keys()
    serialize = keras.saving.serialize_keras_object
    return {name: serialize(x) for name, x in arguments.items()} | {x: usual[x] for x in kept}
