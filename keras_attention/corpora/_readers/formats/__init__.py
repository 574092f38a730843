"""The formats. Each is a module with `read(file)`, and the pattern of its text's `START`."""

import re
from types import ModuleType

from keras_attention.corpora._readers import decoding
from keras_attention.corpora._readers.formats import delimited, json, parquet, po, tmx, xliff, xlsx
from keras_attention.corpora._readers.reading import File

_TABLE = {  # in the order in which they are tried, with their names for --format
    xlsx: (),
    parquet: (),
    tmx: ("tmx",),
    xliff: ("xliff",),
    po: ("po",),
    json: ("json", "jsonl"),
    delimited: ("tsv", "csv", "text"),
}
NAMES = [name for names in _TABLE.values() for name in names]


def of(file: File) -> ModuleType:
    wanted, start = file.reading.format, decoding.start(file)
    for module, names in _TABLE.items():
        if (wanted in names) if wanted and names else re.match(module.START, start):
            return module
    raise file.error(f"is in none of the formats that can be read: {', '.join(NAMES)}.")
