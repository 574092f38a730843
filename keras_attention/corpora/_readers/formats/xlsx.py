"""Excel workbooks, parsed by openpyxl."""

import datetime
import itertools
import re
import warnings
import zipfile
from typing import Any

from keras_attention.corpora._readers import limits, names, tables, unpacking
from keras_attention.corpora._readers.reading import File, RawPairs, listed

START = "PK\x03\x04"  # any other zip has been unpacked
_DAMAGED = "is not an xlsx workbook, or is damaged"


def read(file: File) -> RawPairs:
    import openpyxl

    with file.parsing(_DAMAGED), warnings.catch_warnings(action="ignore"):
        parts = zipfile.ZipFile(file.stream)
        unpacking.check_size(file, size := sum(part.file_size for part in parts.infolist()))
        if size > limits.LARGEST_WORKBOOK:
            raise file.error(f"unpacks to over {limits.LARGEST_WORKBOOK >> 30} GiB, the limit.")
        if b"purl.oclc.org/ooxml" in parts.read("_rels/.rels"):
            raise file.error("is in Strict Open XML. Save it as an ordinary Excel workbook.")
        book = openpyxl.load_workbook(file.stream, read_only=True, data_only=True, keep_links=False)
    sheet = _sheet(file, book.worksheets)
    return tables.pairs(file, f'sheet "{listed([sheet.title])}"', _rows(file, sheet), grid=True)


def _sheet(file: File, sheets: list[Any]) -> Any:
    if wanted := file.reading.sheet:
        found = [x for x in sheets if names.fold(x.title) == names.fold(wanted)]
        found = found or [x for number, x in enumerate(sheets, 1) if str(number) == wanted]
    else:
        found = [x for x in sheets if x.sheet_state == "visible" and _has_table(file, x)]
    if len(found) != 1:
        problem = f"no sheet {wanted!r}" if wanted else f"{len(found)} sheets with two columns"
        choices = listed(f'"{sheet.title}"' for sheet in found or sheets)
        raise file.error(f"has {problem}. Choose a --sheet among {choices}.")
    return found[0]


def _has_table(file: File, sheet: Any) -> bool:
    rows = itertools.islice(_rows(file, sheet), limits.SAMPLE_ROWS)
    return any(sum(map(bool, cells)) > 1 for _, cells in rows)


def _rows(file: File, sheet: Any) -> tables.Rows:
    sheet.reset_dimensions()  # some programs declare a wrong size, which would cut the table short
    rows = sheet.iter_rows()
    for number in range(1, limits.MOST_SHEET_ROWS + 2):
        with file.parsing(_DAMAGED), warnings.catch_warnings(action="ignore"):
            if (row := next(rows, None)) is None:
                return
            cells = list(map(_text, row))
        yield number, cells
    raise file.error(f"has more than {limits.MOST_SHEET_ROWS:,} rows, the limit for a sheet.")


def _text(cell: Any) -> str:
    """A cell as text. Excel stores what was typed as `12`, `50%` or a date as a number."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return re.sub(r"_x(00[01][0-9A-Fa-f])_", lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta | bool):
        return str(value).removesuffix(" 00:00:00").upper()
    if cell.number_format.endswith("%"):
        return f"{value * 100:.15g}%"
    return f"{value:.15g}".zfill(len(cell.number_format) * (set(cell.number_format) == {"0"}))
