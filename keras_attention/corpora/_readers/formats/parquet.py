"""Parquet, flat or in Hugging Face's form, parsed by pyarrow."""

import importlib.util

from keras_attention.corpora._readers import columns, unpacking
from keras_attention.corpora._readers.formats import json
from keras_attention.corpora._readers.reading import File, RawPairs

START = "PAR1\x15"


def read(file: File) -> RawPairs:
    if not importlib.util.find_spec("pyarrow"):
        raise file.error("is Parquet, which needs the `parquet` extra: pip install pyarrow")
    return columns.pairs(file, "Parquet", _records(file))


def _records(file: File) -> columns.Records:
    import pyarrow.parquet

    with file.parsing():
        table = pyarrow.parquet.ParquetFile(file.stream, buffer_size=1 << 16, pre_buffer=False)
        sizes = (table.metadata.row_group(x).total_byte_size for x in range(table.num_row_groups))
        unpacking.check_size(file, sum(sizes))
        rows = (row for x in table.iter_batches(256, use_threads=False) for row in x.to_pylist())
        yield from ((n, fields) for n, row in enumerate(rows, 1) for fields in json.flattened(row))
