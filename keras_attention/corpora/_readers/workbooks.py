"""Excel workbooks, read by openpyxl."""

import contextlib
import datetime
import logging
import re
import warnings
from collections.abc import Iterator
from typing import IO, Any

from keras_attention.corpora._readers import names, tables
from keras_attention.corpora._readers.reading import RawPair, Reading, Row, listed
from keras_attention.corpora._skips import Skips
from keras_attention.errors import InputError
from keras_attention.text._display import printable

_log = logging.getLogger(__name__)

_MOST_ROWS = 1 << 20  # Excel's own limit
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")


def read(name: str, file: IO[bytes], reading: Reading, skips: Skips) -> Iterator[RawPair]:
    import openpyxl

    with _damage_named(name):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with contextlib.closing(book):
        sheet = _choose_sheet(name, book.worksheets, reading)
        kind = f"sheet {_title(sheet)}"
        yield from tables.read(name, kind, _rows(name, sheet), reading, skips, grid=True)


def _choose_sheet(name: str, sheets: list[Any], reading: Reading) -> Any:
    """The sheet asked for, or the first table under a header, or the longest table."""
    if reading.sheet:
        named = [x for x in sheets if names.fold(x.title) == names.fold(reading.sheet)]
        numbered = [x for number, x in enumerate(sheets, 1) if str(number) == reading.sheet]
        if not named + numbered:
            has = listed([_title(sheet) for sheet in sheets])
            raise InputError(f"{name} has no sheet {reading.sheet!r}. It has {has}.")
        return (named + numbered)[0]
    merits = {}
    for sheet in [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets:
        sample, _ = tables.first_rows(_rows(name, sheet))
        if size := sum(sum(map(bool, cells)) > 1 for _, cells in sample):
            has_header = size > 1 and tables.layout(sample, reading)[1]
            merits[sheet] = (has_header, 0 if has_header else size)
    if not merits:
        raise InputError(f"{name} has no sheet with two columns.")
    best = max(merits, key=merits.__getitem__)
    if others := [_title(sheet) for sheet in merits if sheet is not best]:
        _log.warning(f"{name}: only one sheet is read; --sheet can choose {listed(others)}")
    return best


def _title(sheet: Any) -> str:
    return f'"{printable(sheet.title)}"'


def _rows(name: str, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs declare a wrong size, which would cut the table short
    rows = sheet.iter_rows()
    for number in range(1, _MOST_ROWS + 2):
        with _damage_named(name):
            if (row := next(rows, None)) is None:
                return
            cells = list(map(_text, row))
        if cells:
            yield number, cells
    raise InputError(f"{name} has more than {_MOST_ROWS:,} rows, the limit for a sheet.")


def _text(cell: Any) -> str:
    """A cell as text. Excel stores what was typed as `12`, `50%` or a date as a number."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if cell.number_format.endswith("%"):
            return f"{value * 100:.15g}%"
        digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return f"{value:.15g}".zfill(digits)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)


@contextlib.contextmanager
def _damage_named(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and features that we skip
            yield
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        cause = error.__cause__ or error
        if type(cause).__module__.startswith("defusedxml"):
            raise InputError(f"{name} declares XML entities, which a workbook may not.") from None
        raise InputError(
            f"{name} is not an xlsx workbook, or is damaged: {printable(str(cause))}"
        ) from None
