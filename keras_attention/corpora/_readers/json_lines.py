"""JSON Lines, flat or nested as Hugging Face's `{"translation": {"en": …, "de": …}}` is."""

import json
import re
from collections.abc import Iterator
from typing import Any

from keras_attention.corpora._readers import columns, limits
from keras_attention.corpora._readers.delimited import Line
from keras_attention.corpora._readers.reading import RawPair, Reading, announce, peek
from keras_attention.corpora._skips import Skips
from keras_attention.errors import InputError

Record = tuple[int, dict[str, str]]

# Numbers keep their spelling, and a raw tab in a string is taken as meant.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
)
_RECORD_START = re.compile(r'\s*(\{\s*("[^"\t]*"\s*:|$)|\[\s*(\{|$|".*\]\s*$))')
_BETWEEN = re.compile(r"[\s,]*")
_DEEPEST = 3


def recognises(sample: list[Line]) -> bool:
    texts = [text for _, text in sample if text.strip()]
    starts = [bool(_RECORD_START.match(text)) for text in texts]
    return (starts[0] and "\t" not in texts[0].strip()) or sum(starts) > len(starts) / 2


def read(name: str, lines: Iterator[Line], reading: Reading, skips: Skips) -> Iterator[RawPair]:
    start, lines = peek((line for line in lines if line[1].strip()), lambda line: len(line[1]))
    is_document = re.match(r"\s*(\[\s*([\[{]|$)|\{\s*$)", start[0][1])
    records = _document(name, lines) if is_document else _records(lines, skips)
    sample, records = peek(records, lambda record: sum(map(len, record[1].values())))
    if not sample:
        raise InputError(f"{name} is not JSON Lines: no line is a valid JSON object.")
    # A record that lacks a field must not decide their order, and so the direction.
    fullest = sorted((fields for _, fields in sample), key=len, reverse=True)
    keys = list(dict.fromkeys(key for fields in fullest for key in fields))[: limits.MOST_COLUMNS]
    if len(keys) < 2:
        raise InputError(f"{name} needs two text fields in each object, one object a line.")
    nested = [key for key in keys if key.startswith("translation.")]
    if len(nested) >= 2 and not (reading.source and reading.target):
        keys = nested
    table = [
        columns.Column(number, key, [fields.get(key, "") for _, fields in sample])
        for number, key in enumerate(keys, 1)
    ]
    source, target, others = columns.choose(name, table, reading)
    announce(name, "JSON" if is_document else "JSON Lines", str(source), str(target), others)
    for number, fields in records:
        if source.name in fields and target.name in fields:
            yield fields[source.name], fields[target.name], number
        else:
            skips.add(f"with no text in {target if source.name in fields else source}", number)


def _records(lines: Iterator[Line], skips: Skips) -> Iterator[Record]:
    for number, text in lines:
        try:
            value = _DECODER.decode(text.strip().lstrip("\ufeff").removesuffix(","))
        except (ValueError, RecursionError):
            skips.add("with invalid JSON", number)
        else:
            yield number, _fields(value)


def _document(name: str, lines: Iterator[Line]) -> Iterator[Record]:
    """One array, or objects that span lines. Neither can be read a line at a time."""
    parts, size, last = [], 0, 1
    for number, line in lines:
        parts.append("\n" * (number - last) + line)
        size, last = size + len(parts[-1]), number
        if size > limits.LONGEST_LINE:
            raise InputError(
                f"{name} is one JSON document of more than {limits.LONGEST_LINE:,} characters, "
                "which is the limit. Write it as JSON Lines, one object a line."
            )
    text = "".join(parts).rstrip()
    is_array = text.lstrip().startswith("[")
    if is_array and not text.endswith("]"):
        raise InputError(f"{name} is not valid JSON: its array is not closed.")
    end, stop = (text.index("[") + 1, len(text) - 1) if is_array else (0, len(text))
    number, counted = 1, 0
    while (start := _BETWEEN.match(text, end).end()) < stop:  # type: ignore[union-attr]
        number, counted = number + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name} is not valid JSON: {error}") from None
        yield number, _fields(value)


def _fields(value: Any, prefix: str = "", depth: int = 1) -> dict[str, str]:
    """The texts in a value by their dotted paths. A null is blank; a list's places count from 1."""
    if isinstance(value, list):
        value = {str(number): item for number, item in enumerate(value, 1)}
    fields = {}
    for key, item in value.items() if isinstance(value, dict) else ():
        if item is None or isinstance(item, str):
            fields[prefix + key] = item or ""
        elif depth < _DEEPEST:
            fields.update(_fields(item, f"{prefix}{key}.", depth + 1))
    return fields
