"""A layer that knows the format of the file that it came from, whatever its constructor takes."""

import functools
from typing import Any, Self

from keras_attention._core.base_layers import BaseLayer
from keras_attention._storage import formats

_KEY = "format_version"


class Versioned(BaseLayer):
    """One of an earlier `format_version` treats padding as it did when it was trained."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.format_version = formats.being_read() or formats.VERSION

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """A subclass's own `get_config` and `from_config` need not call those of its base."""
        if writes := vars(cls).get("get_config"):

            def get_config(layer: Any) -> dict[str, Any]:
                return {**writes(layer), _KEY: layer.format_version}

            cls.get_config = functools.wraps(writes)(get_config)  # type: ignore[method-assign,assignment]
        if reads := getattr(vars(cls).get("from_config"), "__func__", None):

            def from_config(kind: Any, config: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
                with formats.reading(config) as arguments:
                    return reads(kind, arguments, *args, **kwargs)

            cls.from_config = classmethod(functools.wraps(reads)(from_config))  # type: ignore[method-assign,assignment]
        super().__init_subclass__(**kwargs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), _KEY: self.format_version}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        with formats.reading(config) as arguments:
            return super().from_config(arguments)
