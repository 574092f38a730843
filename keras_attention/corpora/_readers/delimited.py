"""TSV and CSV: finding the separator and the quoting, and splitting lines into cells."""

import collections
import csv
import logging
import re
from collections.abc import Callable, Iterator

from keras_attention.corpora._readers import limits, tables
from keras_attention.corpora._readers.reading import RawPair, Reading, Row, peek
from keras_attention.corpora._readers.unpacking import Source
from keras_attention.corpora._skips import Skips
from keras_attention.errors import InputError

_log = logging.getLogger(__name__)

Line = tuple[int, str]

_FAST_ALIGN = "|||"
_SEPARATORS = (";", "|", ",")  # of equally regular ones, the rarer in prose is meant
_HINT = re.compile(r'"?sep=([^"\s]|\t)"?[\s,;]*', re.IGNORECASE)
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]|"")*+)"(?![^\t\n])')
_FEWEST_ROWS_ALL_QUOTED = 4


def read(
    source: Source, lines: Iterator[Line], reading: Reading, skips: Skips
) -> Iterator[RawPair]:
    sample, lines = peek(lines, lambda line: len(line[1]))
    separator = reading.separator
    if hint := _HINT.fullmatch(sample[0][1]):
        separator, sample = separator or hint[1], sample[1:]
        next(lines)
    is_csv = reading.format == "csv" or (not reading.format and source.suffix == ".csv")
    if reading.format == "tsv":
        separator, quoted = separator or "\t", False
    else:
        separator = separator or _find_separator(source.name, sample, is_csv)
        quoted = len(separator) == 1 and (
            separator != "\t"
            or reading.format == "csv"
            or _is_quoted_by_a_spreadsheet(sample, is_csv or b"\0" in source.head)
        )
    if quoted:
        rows = _quoted_rows(lines, separator, skips.add)
    else:
        rows = _plain_rows(source.name, lines, separator, warn=not reading.format)
    kind = "CSV" if separator == "," else f"cells separated by {separator!r}"
    if separator == "\t":
        kind = "TSV with a spreadsheet's quotes (--format tsv keeps them)" if quoted else "TSV"
    return tables.read(source.name, kind, rows, reading, skips)


def _find_separator(name: str, sample: list[Line], is_csv: bool) -> str:
    texts = [text for _, text in sample if text.strip()]
    for separator in ("\t", _FAST_ALIGN):
        split = [separator in text.strip(" ") for text in texts]
        if any(split) and sum(split) / len(split[min(split.index(True), 10) :]) >= 0.6:
            return separator
    scores = {separator: _regularity(sample, separator, is_csv) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] > (0 if is_csv else 0.7):
        return best
    if sum("\t" in text for text in texts) >= len(texts) / 4:
        return "\t"
    raise InputError(
        f"{name} has one column, as no tab, comma, semicolon or bar divides its lines. Give two "
        "aligned files, or one file of pairs and its --separator."
    )


def _regularity(sample: list[Line], separator: str, is_csv: bool) -> float:
    """About the share of rows that have the usual number of cells, two or more."""
    broken: list[int] = []
    rows = _quoted_rows(iter(sample), separator, lambda _, line: broken.append(line))
    widths = [len(cells) for _, cells in rows if any(cells)]
    wide = collections.Counter(width for width in widths if width > 1)
    if not wide:
        return 0
    titles = min(next(at for at, width in enumerate(widths) if width > 1), 10)
    share = max(wide.values()) / (len(widths) + len(broken) - 0.9 * titles)
    # In prose a space follows; between cells it seldom does.
    text = "\n".join(text for _, text in sample)
    in_prose = separator != "|" and text.count(separator + " ") == text.count(separator)
    return share * (1 if not in_prose else 0.8 if is_csv else 0.5)


def _is_quoted_by_a_spreadsheet(sample: list[Line], likely: bool) -> bool:
    """A quote in TSV is text, unless every one of them is where a CSV writer would put it.

    Args:
        sample: The first lines.
        likely: Whether the file is named CSV, or is UTF-16 like Excel's "Unicode text".
    """
    text = "\n".join(text for _, text in sample)
    cells, outside = _QUOTED_CELL.findall(text), _QUOTED_CELL.sub("", text)
    if not cells or '"' in outside or any("\t" in cell and "\n" in cell for cell in cells):
        return False
    if any('""' in cell for cell in cells):
        return True
    if not re.search(r"[^\W\d]", outside) and len(sample) >= _FEWEST_ROWS_ALL_QUOTED:
        return True
    return likely and all(re.search("[,;\n]", cell) for cell in cells)


def _plain_rows(name: str, lines: Iterator[Line], separator: str, warn: bool) -> Iterator[Row]:
    for number, text in lines:
        if warn and '"' in text:
            if '"' in _QUOTED_CELL.sub("", text):
                warn = False  # no spreadsheet wrote this
            elif any('""' in cell for cell in _QUOTED_CELL.findall(text)):
                warn = False
                _log.warning(
                    f"{name}: line {number:,} is quoted as a spreadsheet would, but its quotes "
                    "are kept as text. --format csv removes them."
                )
        yield number, text.split(separator)


def _quoted_rows(
    lines: Iterator[Line], separator: str, skip: Callable[[str, int], None]
) -> Iterator[Row]:
    """A quote that is never closed costs its own line, and not the ones that it ran into."""
    again: collections.deque[Line] = collections.deque()
    taken: list[Line] = []

    def feed() -> Iterator[str]:
        while len(taken) < limits.MOST_LINES_IN_A_ROW:
            if (line := again.popleft() if again else next(lines, None)) is None:
                return
            taken.append(line)
            yield line[1].rstrip(" ") + "\n"

    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=separator, skipinitialspace=True, strict=True
            ):
                number = taken[0][0]
                taken.clear()
                yield number, cells
            return
        except csv.Error:
            overlong = len(taken[0][1]) > limits.LONGEST_TEXT
            skip(limits.OVERLONG if overlong else "with a misplaced or unclosed quote", taken[0][0])
            again.extendleft(reversed(taken[1:]))
            taken.clear()
