"""Printing what a translator's signatures return."""

import io
import json
import logging
import sys
from collections.abc import Iterable
from typing import Any

from keras_attention.text._batching import Row

_log = logging.getLogger(__name__)

# JSON may hold these as they are, but some readers of lines would break at them.
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def print_in_utf8() -> None:
    """Whatever the locale is."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def text(value: bytes) -> str:
    return value.decode(errors="replace")


def json_line(content: Any) -> str:
    """Arrays are rounded to four places."""
    line = json.dumps(
        content, ensure_ascii=False, default=lambda array: array.astype(float).round(4).tolist()
    )
    return line.translate(_LINE_ENDS)


def warn_of_truncation(rows: Iterable[Row], line_numbers: Iterable[int]) -> None:
    for row, number in zip(rows, line_numbers, strict=False):
        if row["truncated"]:
            _log.warning(f"line {number} {how_truncated(row)}")


def how_truncated(row: Row) -> str:
    """The rest of a sentence about a text. An export of format 1 has no `output_truncated`."""
    if "output_truncated" in row and row["output_truncated"].flat[0]:
        return "has a translation that was ended at the length limit; see --max-output-length"
    return "is past the model's length limit; only its start was used"


def source_tokens(row: Row) -> list[str]:
    return list(map(text, row["source_tokens"][: row["source_lengths"]]))


def hypotheses(row: Row) -> list[dict[str, Any]]:
    """What `detailed` says of one text, best first and without padding."""
    found = []
    for rank, length in enumerate(row["target_lengths"]):
        if length:
            hypothesis = {
                "translation": text(row["translations"][rank]),
                "score": float(row["scores"][rank]),
                "tokens": list(map(text, row["target_tokens"][rank, :length])),
            }
            if "alignments" in row:
                hypothesis["alignment"] = row["alignments"][rank, :length, : row["source_lengths"]]
            if "window_centres" in row:
                hypothesis["window_centres"] = row["window_centres"][rank, :length]
            found.append(hypothesis)
    return found
