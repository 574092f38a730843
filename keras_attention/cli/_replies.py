"""Reading the rows that a translator's signatures return."""

import logging
from collections.abc import Iterable
from typing import Any

from keras_attention.cli._models import Row

_log = logging.getLogger(__name__)


def text(value: bytes) -> str:
    return value.decode(errors="replace")


def warn_of_truncation(rows: Iterable[Row], line_numbers: Iterable[int]) -> None:
    for row, number in zip(rows, line_numbers, strict=False):
        if row["truncated"]:
            _log.warning(f"line {number} is past the model's length limit; only its start was used")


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
            found.append(hypothesis)
    return found
