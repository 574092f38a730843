"""How the commands print text, JSON lines and warnings of cut texts."""

import io
import json
import logging
import sys
from collections.abc import Iterable
from typing import Any

from keras_attention.text._replies import Reply

_log = logging.getLogger(__name__)

# JSON allows these raw, but some readers end a line at them, and terminals act on them.
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}
_encode = json.JSONEncoder(
    ensure_ascii=False, default=lambda array: array.astype(float).round(4).tolist()
).encode


def print_in_utf8() -> None:
    """Whatever the locale is."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def json_line(content: Any) -> str:
    """Arrays are rounded to four places."""
    line = _encode(content)
    return line if line.isprintable() else line.translate(_ESCAPES)


def warn_of_truncation(replies: Iterable[Reply], names: Iterable[int | str]) -> None:
    """Each text is named by its line number, or in words."""
    for reply, name in zip(replies, names, strict=False):
        text = f"line {name}" if isinstance(name, int) else name
        if reply.output_truncated:
            _log.warning(
                f"{text} has a translation that was ended at the length limit; "
                "see --max-output-length"
            )
        elif reply.truncated:
            _log.warning(f"{text} is past the model's length limit; only its start was used")
