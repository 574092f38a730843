"""TSV and CSV: finding the separator and the quoting, and splitting lines into cells."""

import collections
import csv
import itertools
import re
from collections.abc import Callable, Iterator

from keras_attention.corpora._readers import decoding, limits, names, tables
from keras_attention.corpora._readers.reading import File, RawPairs, listed, peek

_Lines = Iterator[tuple[int, str]]
START = r"(?!<\?xml)"
_HINT = re.compile(r'"?sep=([^"\s]|\t)"?[\s,;]*', re.IGNORECASE)
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]|"")*+)"(?![^\t\n])')


def read(file: File) -> RawPairs:
    numbered = enumerate(decoding.lines(file), 1)
    sample, lines = peek(itertools.dropwhile(lambda line: not line[1].strip(), numbered))
    form, separator = file.reading.format, file.reading.separator
    if sample and (hint := _HINT.fullmatch(sample[0][1])):
        separator = separator or hint[1]
        next(lines)
    separator = separator or ("\t" if form == "tsv" or not sample else _separator(file, sample))
    if form == "tsv" or len(separator) > 1:
        rows: tables.Rows = ((number, text.split(separator)) for number, text in lines)
    elif separator == "\t" and form != "csv":
        rows = _tabbed_rows(file, lines)
    else:
        rows = _quoted_rows(lines, separator, file.skips.add)
    kind = {",": "CSV", "\t": "TSV"}.get(separator, f"cells separated by {separator!r}")
    return tables.pairs(file, kind, rows)


def _is_called_csv(file: File) -> bool:
    return file.reading.format == "csv" or ".csv" in file.name.lower()[-8:]


def _separator(file: File, sample: list[tuple[int, str]]) -> str:
    texts = [text for _, text in sample if text.strip()]
    for separator in ("\t", "|||"):
        if _regularity([text.strip(" ").split(separator) for text in texts], exact=False) >= 0.6:
            return separator
    scores = {}
    for separator in "\t;|,":
        rows = [x for _, x in _quoted_rows(iter(sample), separator, lambda *_: None) if any(x)]
        # In prose a space follows a comma or a semicolon; between cells it seldom does.
        tight = sum(bool(re.search(f'[{separator}](?! [^"])(?!$)', text)) for text in texts)
        is_prose = separator in ",;" and tight < len(rows) / 2 and not names.two_sides(rows[0])
        scores[separator] = _regularity(rows) * (0.5 if is_prose else 1)
    best = [x for x, score in scores.items() if score == max(scores.values())]
    if scores[best[0]] <= (0 if _is_called_csv(file) or best[0] == "\t" else 0.7):
        raise file.error("has one column. Give two aligned files, or this file's --separator.")
    if len(best) > 1:
        raise file.error(f"could be divided by {listed(map(repr, best))}. Give the --separator.")
    return best[0]


def _regularity(rows: list[list[str]], exact: bool = True) -> float:
    """The share of the rows below any titles that have several cells, or `exact`ly as many."""
    widths = collections.Counter(len(cells) if exact else 2 for cells in rows if len(cells) > 1)
    titles = next((at for at, cells in enumerate(rows[:10]) if len(cells) > 1), 0)
    return max(widths.values(), default=0) / max(1, len(rows) - 0.9 * titles)


def _tabbed_rows(file: File, lines: _Lines) -> tables.Rows:
    """A quote in TSV is text, unless the first ones all stand where a CSV writer puts them."""
    for number, text in lines:
        if '"' in text:
            sample, lines = peek(itertools.chain([(number, text)], lines))
            break
        yield number, text.split("\t")
    else:
        return
    text = "\n".join(text for _, text in sample)
    cells, outside = _QUOTED_CELL.findall(text), _QUOTED_CELL.sub("", text)
    is_excels = _is_called_csv(file) or b"\0" in file.head  # its "Unicode text" is UTF-16
    if '"' not in outside and (
        any('""' in cell or ("\n" in cell) != ("\t" in cell) for cell in cells)
        or (len(sample) >= 4 and not re.search(r"[^\W\d]", outside))
        or (is_excels and all(re.search("[,;]", cell) for cell in cells))
    ):
        file.note("its quotes are a spreadsheet's, and are removed (--format tsv keeps them)")
        yield from _quoted_rows(lines, "\t", file.skips.add)
    else:
        yield from ((number, text.split("\t")) for number, text in lines)


def _quoted_rows(lines: _Lines, separator: str, skip: Callable[[str, int], None]) -> tables.Rows:
    """A quote that is never closed costs its own line, and not the ones that it ran into."""
    again: collections.deque[tuple[int, str]] = collections.deque()
    taken: list[tuple[int, str]] = []
    divider = re.compile(re.escape(separator) + r"\S")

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
                if len(taken) > 1 and all(
                    len(divider.findall(x)) >= len(cells) - 1 > 0 for _, x in taken if x
                ):
                    for number, _ in taken:  # each is a row in itself
                        skip("that one quote joined into a single row", number)
                else:
                    yield taken[0][0], cells
                taken.clear()
            return
        except csv.Error:
            overlong = len(taken[0][1]) > limits.LONGEST_TEXT
            skip(limits.OVERLONG if overlong else "with a misplaced or unclosed quote", taken[0][0])
            again.extendleft(reversed(taken[1:]))
            taken.clear()
