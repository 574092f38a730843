"""From the rows of a table to pairs: titles, the header, and rows of the wrong width."""

import collections
import itertools
import logging
import re
from collections.abc import Iterator

from keras_attention.corpora._readers import columns, limits, names
from keras_attention.corpora._readers.reading import RawPair, Reading, Row, announce, listed, peek
from keras_attention.corpora._skips import Skips
from keras_attention.text._display import printable

_log = logging.getLogger(__name__)

_MOST_TITLE_ROWS = 20
_MOST_FULL_TITLE_ROWS = 2
_WIDESPREAD = "en de fr es it pt nl ru zh ja ko ar hi tr pl cs sv"


def read(
    name: str, kind: str, rows: Iterator[Row], reading: Reading, skips: Skips, grid: bool = False
) -> Iterator[RawPair]:
    """The pairs of a table. In a `grid` a cell cannot slip into the next column."""
    sample, rows = first_rows(rows)
    if not sample:
        return
    titles, has_header = layout(sample, reading)
    header = [cell.strip() for cell in sample[titles][1]] if has_header else []
    body = [cells for _, cells in sample[titles + has_header :]]
    width = max(map(len, [header, *body])) if grid else _width(header, body)
    regular = [cells for cells in body if len(cells) == width] if not grid else body
    table = [
        columns.Column(
            at + 1,
            header[at] if at < len(header) else "",
            [cells[at] for cells in regular or body if at < len(cells)],
        )
        for at in range(min(width, limits.MOST_COLUMNS))
    ]
    first, second, others = columns.choose(name, table, reading)
    announce(name, kind, str(first), str(second), others)
    if titles:
        above = listed([f"{number}: {_shown(cells)}" for number, cells in sample[:titles]], 3)
        _log.info(f"{name}: taken for a title, and not read as pairs: line {above}")
    if has_header and reading.header is None:
        _log.info(f"{name}: line {sample[titles][0]} is the header (see --no-header)")
    elif reading.header is None and _stands_out(body):
        _log.info(f"{name}: {_shown(body[0])} is read as a pair; if it is a header, give --header")

    source, target = first.number - 1, second.number - 1
    repeated = list(sample[titles][1]) if has_header else None  # as in files that were joined
    needed = max(source, target) + 1
    filled = max((column.number for column in table if column.name or column.texts), default=0)
    for number, cells in itertools.islice(rows, titles + has_header, None):
        if grid:
            cells += [""] * (needed - len(cells))
        elif len(cells) < needed:
            skips.add("with too few columns", number)
            continue
        elif len(cells) > width and "".join(cells[filled:]).strip():
            skips.add("with more columns than the other rows", number)
            continue
        if cells == repeated:
            skips.add("that only repeated the header", number)
            continue
        yield cells[source], cells[target], number


def first_rows(rows: Iterator[Row]) -> tuple[list[Row], Iterator[Row]]:
    """A sample, and all the rows again, without the empty ones."""
    filled = (row for row in rows if "".join(row[1]).strip())
    return peek(filled, lambda row: len(row[1]) + sum(map(len, row[1])))


def layout(sample: list[Row], reading: Reading) -> tuple[int, bool]:
    """How many rows stand above the table, and whether its first row is a header."""
    top = [[cell.strip() for cell in cells] for _, cells in sample[:_MOST_TITLE_ROWS]]
    usual = collections.Counter(_filled(cells) for _, cells in sample if _filled(cells) > 1)
    if not usual:
        return 0, bool(reading.header)
    full = [at for at, cells in enumerate(top) if _filled(cells) >= usual.most_common(1)[0][0]]
    if reading.header is not False:
        last = full[_MOST_FULL_TITLE_ROWS] if len(full) > _MOST_FULL_TITLE_ROWS else len(top)
        # A row of sentences is a pair, so no header can follow it.
        last = min([last, *(at for at in full if not any(map(_is_label, filter(None, top[at]))))])
        evidence = [
            _names_columns(_unrepeated(top, at), reading, leads=not full or at <= full[0])
            for at in range(min(last + 1, len(top)))
        ]
        if any(evidence):
            return evidence.index(max(evidence)), True
    titles = 0
    while titles < len(top) and _is_title(sample, titles):
        titles += 1
    if titles == len(top):
        titles = 0
    if reading.header is not None:
        return titles, reading.header
    return titles, _heads([cells for _, cells in sample[titles:]])


def _is_title(sample: list[Row], at: int) -> bool:
    (number, cells), below = sample[at], sample[at + 1 : at + 2]
    if not below:
        return False
    if len(cells) == 1 or cells[0].startswith("# "):
        return len(cells) != len(sample[-1][1]) or len(cells) == 1
    rest = [cells for _, cells in sample[at + 1 :]]
    # Without an empty row below it, a row with one cell may as well be a pair with a blank side.
    return _filled(cells) == 1 and (below[0][0] > number + 1 or at > 0 or _heads(rest))


def _unrepeated(rows: list[list[str]], at: int) -> list[str]:
    """A row without the cells that its neighbours share: language codes, `source 1`, `source 2`."""
    nearby = rows[max(at - 1, 0) : at] + rows[at + 1 : at + 2]
    shapes = {re.sub(r"\d+", "0", cell) for cells in nearby for cell in cells if _is_label(cell)}
    return [x for x in rows[at] if not _is_label(x) or re.sub(r"\d+", "0", x) not in shapes]


def _names_columns(cells: list[str], reading: Reading, leads: bool) -> int:
    """2 if a row names both sides, 1 if it `leads` the table with other names we know, else 0."""
    given = {names.fold(x) for x in (reading.source, reading.target) if x and not x.isdecimal()}
    if _filled(cells) < 2:
        return 0
    if given and given <= set(map(names.fold, cells)) and (leads or len(given) == 2):
        return 2
    if not all(map(_is_label, cells)):
        return 0
    meanings = {cell: role for cell in cells if (role := names.meaning(cell))}
    if len(set(meanings.values())) < 2:
        return 0
    sides = set(meanings.values()) - {names.TEXT, names.OTHER}
    if all(len(cell) <= 3 for cell in meanings) and not {names.SOURCE, names.TARGET} <= sides:
        # Short words are often the codes of some language: `cat` and `kat`, `no` and `ne`.
        languages = set(map(names.primary, sides))
        if "en" not in languages and not (leads and languages & set(_WIDESPREAD.split())):
            return 0
    return 2 if len(sides) >= 2 else int(leads)


def _heads(rows: list[list[str]]) -> bool:
    """Whether a first row with unfamiliar names still shows itself to be a header."""
    first, body = [cell.strip() for cell in rows[0]], rows[1:]
    if not body or _filled(first) < 2 or not all(map(_is_label, first)):
        return False
    if all(re.fullmatch(r"[^\W\d]\w*(_\w+|\d)", cell) for cell in first if cell):
        return not any("_" in cells[0] or cells[0][-1:].isdigit() for cells in body[:5])
    for at, cell in enumerate(first):
        below = [cells[at].strip() for cells in body if at < len(cells)]
        if len(first) > 2 and len(below) > 1 and all(map(str.isdecimal, below)):
            return not cell.isdecimal() and (bool(cell) or at == 0)
    known = [role for cell in first if len(cell) > 3 and (role := names.meaning(cell))]
    return len(known) == 1 and names.is_language(known[0]) and _stands_out(rows)


def _stands_out(rows: list[list[str]]) -> bool:
    """Whether the first row is labels, and the rows below are not."""
    labels = [all(_is_label(cell.strip()) for cell in cells) for cells in rows]
    return len(rows) > 2 and labels[0] and sum(labels[1:]) <= len(rows) / 10


def _is_label(cell: str) -> bool:
    sentence = re.search(r"[.!?。！？]$", cell) and cell.lower() not in ("no.", "nr.")
    return len(cell) <= 40 and len(cell.split()) <= 4 and not sentence


def _width(header: list[str], body: list[list[str]]) -> int:
    counts = collections.Counter(len(cells) for cells in body if len(cells) > 1)
    usual = min(counts, key=lambda width: (-counts[width], width), default=1)
    if header and (usual < len(header) or counts[usual] < max(3, 0.9 * len(body))):
        return len(header)
    return usual


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _shown(cells: list[str]) -> str:
    return f'"{printable(" ".join(filter(None, cells))[:60])}"'
