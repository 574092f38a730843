"""Lets Griffe, which builds the reference, read docstrings that are written as Keras's are."""

import re
from typing import Any

import griffe

_RETURNS = re.compile(r"^Returns:\n((?:    .*\n?)+)", re.MULTILINE)


class KerasStyle(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            # Left alone, the call arguments would be one paragraph, and each line of prose a value.
            text = obj.docstring.value.replace("Call arguments:", "Keyword Args: Call arguments:")
            obj.docstring.value = _RETURNS.sub(r"**Returns:** \1", text)
