"""Choosing the source and the target among columns or fields."""

import functools
import re
from collections.abc import Callable

from keras_attention.corpora._readers import names
from keras_attention.corpora._readers.reading import Reading, listed
from keras_attention.errors import InputError
from keras_attention.text._display import printable

_PROSE, _LABELS, _BOOKKEEPING, _EMPTY = range(4)
_NOT_PROSE = re.compile(
    r"[\W\d_]*|[!-~]*\d[!-~]*(?<![.!?])|\d{4}-\d\d-\d\d[ T][\d:.+Z-]+|https?://\S+|CC[- ]BY.*"
    r"|[^\W_]+([_.]+[^\W_]+)+|TRUE|FALSE"
)
_PHRASE = re.compile(r"[^\d ]+ \D+")
_LONGEST_JUDGED = 200


class Column:
    """A column's place from 1, its name if it has one, and a sample of its cells."""

    def __init__(self, number: int, name: str, cells: list[str]) -> None:
        self.number, self.name = number, name
        self.texts = [text for cell in cells if (text := cell.strip()[:_LONGEST_JUDGED])]

    def __str__(self) -> str:
        return f'"{printable(self.name)}"' if self.name else f"column {self.number}"

    @functools.cached_property
    def meaning(self) -> str | None:
        if self.name in ("id", "no") and self._mostly(_PHRASE.fullmatch):
            return self.name  # Indonesian and Norwegian
        return names.meaning(self.name.rpartition(".")[2] or self.name) if self.name else None

    @functools.cached_property
    def rank(self) -> int:
        """How unlike sentences the cells are."""
        if not self.texts:
            return _EMPTY
        if self.meaning == names.OTHER or self._mostly(_NOT_PROSE.fullmatch):
            return _BOOKKEEPING
        distinct = set(self.texts)
        words = all(re.fullmatch(r"[\w-]+", text) for text in distinct)
        repeats = len(self.texts) / len(distinct)
        return _LABELS if repeats >= (2 if words else 20) else _PROSE

    @property
    def is_surely_bookkeeping(self) -> bool:
        if self.meaning == names.OTHER:
            return self._mostly(_NOT_PROSE.fullmatch)
        return self._mostly(lambda text: text.startswith("CC-BY "))

    def _mostly(self, test: Callable[[str], object]) -> bool:
        return sum(bool(test(text)) for text in self.texts) > len(self.texts) / 2


def choose(name: str, table: list[Column], reading: Reading) -> tuple[Column, Column, str]:
    """The source, the target, and a list of the other columns that hold prose."""
    if len(table) < 2:
        raise InputError(f"{name} has one column. A file of pairs needs two.")
    source, target = (
        _find(name, table, wanted) if wanted else None
        for wanted in (reading.source, reading.target)
    )
    if source and source is target:
        raise InputError(f"{name}: --source and --target both choose {source}.")
    obvious = _obvious(table)
    doubtful = [column for column in obvious if column.is_surely_bookkeeping]
    if doubtful and not (source or target):
        raise InputError(
            f"{name} needs two columns of text, and {doubtful[0]} seems to hold ids or credits. "
            "If it is meant, choose it with --source or --target."
        )
    source = source or next(column for column in obvious if column is not target)
    if not target:
        target = obvious[1] if source is not obvious[1] else obvious[0]
    others = [str(x) for x in table if x not in (source, target) and x.rank == _PROSE]
    return *reading.directed(source, target), listed(others)


def _obvious(table: list[Column]) -> list[Column]:
    """Two columns: by their names if those say it, and otherwise the first that hold prose."""
    sources, targets = (
        [column for column in table if column.meaning == side]
        for side in (names.SOURCE, names.TARGET)
    )
    languages = [column for column in table if names.is_language(column.meaning)]
    if sources and targets:
        sides = [min(found, key=lambda column: column.rank) for found in (sources, targets)]
        # `source` and `target` may only name the languages, or where a sentence was found.
        prose = [column for column in table if column.rank == _PROSE]
        if len(prose) < 2 or any(column.rank == _PROSE for column in sides):
            return sides
    if len(languages) >= 2:
        # `cat` and `ts` are codes of languages, but may head categories and times.
        return sorted(sorted(languages, key=lambda x: x.rank)[:2], key=lambda x: x.number)
    named = [*languages, *targets]
    best = sorted(
        table,
        key=lambda x: (_PROSE if x in named else x.rank, x.meaning == names.OTHER, x not in named),
    )[:2]
    return sorted(best, key=lambda x: (x in targets, x not in sources, x.number))


def _find(name: str, table: list[Column], wanted: str) -> Column:
    folded, tag = names.fold(wanted), names.language(wanted)
    tests = (
        lambda column: column.name == wanted,
        lambda column: folded in map(names.fold, (column.name, column.name.rpartition(".")[2])),
        lambda column: str(column.number) == wanted,
        lambda column: tag and column.meaning == tag,
        lambda column: tag and column.meaning and names.covers(tag, column.meaning),
    )
    for test in tests:
        found = list(filter(test, table))
        if len(found) == 1:
            return found[0]
        if found:
            choices = listed([f"{column.number} for {column}" for column in found])
            raise InputError(f"{name}: {wanted!r} fits several columns. Give {choices}.")
    if any(column.name for column in table):
        has = listed([str(column) for column in table]) + ", which also go by number, from 1"
    else:
        has = f"{len(table)} columns and no header, so choose by number, from 1"
    raise InputError(f"{name} has no column {wanted!r}. It has {has}.")
