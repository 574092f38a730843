"""Choosing the source and the target among columns, fields or languages."""

import re
from collections.abc import Iterable, Iterator

from keras_attention.corpora._readers import limits, names
from keras_attention.corpora._readers.reading import File, RawPairs, listed, peek

Records = Iterator[tuple[int, dict[str, str]]]
"""Line numbers, and texts by name. A name's part before `:` is the list that held the record."""

_NOT_PROSE = (
    r"([\W\d_]*|[!-~]*\d[!-~]*(?<![.!?])|\d{4}-\d\d-\d\d[ T][\d:.+Z-]+|https?://\S+|CC[- ]BY.*"
    r"|[^\W_]+([_.]+[^\W_]+)+|TRUE|FALSE)$"
)


class Column:
    """A column's place from 1, its name if it has one, and what a sample of its cells shows."""

    def __init__(self, number: int, name: str, cells: Iterable[str]) -> None:
        texts = [text for cell in cells if (text := cell.strip()[:200])]

        def mostly(pattern: str) -> bool:
            return sum(bool(re.match(pattern, text)) for text in texts) > len(texts) / 2

        self.number, self.name, self.label = number, name, re.split("[.:](?=.)", name)[-1]
        has_phrases = mostly(r"[^\d ]+ ")
        is_language = name in ("id", "no") and has_phrases  # Indonesian and Norwegian
        self.meaning = name if is_language else names.meaning(self.label)
        self.may_be_side = (self.meaning != names.OTHER or has_phrases) and not mostly("CC-BY ")
        is_category = len(texts) >= 2 * len(set(texts)) and mostly(r"[\w-]+$")
        is_bookkeeping = self.meaning == names.OTHER or is_category or mostly(_NOT_PROSE)
        self.is_prose = bool(texts) and not is_bookkeeping

    def __str__(self) -> str:
        return f'"{self.name}"' if self.name else f"column {self.number}"


def pairs(file: File, kind: str, records: Records, first: Iterable[str] = ()) -> RawPairs:
    """The fields named `first` come first, though the sample may not have them."""
    sample, records = peek(records)
    # A record that lacks a field must not decide their order, and so the direction.
    if not (fullest := sorted((fields for _, fields in sample), key=len, reverse=True)):
        return
    keys = list(dict.fromkeys(key for x in (first, *fullest) for key in x))[: limits.MOST_COLUMNS]
    table = [Column(n, key, (x.get(key, "") for x in fullest)) for n, key in enumerate(keys, 1)]
    source, target = choose(file, kind, table)
    for line, fields in records:
        if source.name in fields and target.name in fields:
            yield fields[source.name], fields[target.name], line
        elif next(iter(fields), "").rpartition(":")[0] == source.name.rpartition(":")[0]:
            missing = target if source.name in fields else source
            file.skips.add(f"with no text in {listed([missing])}", line)


def choose(file: File, kind: str, table: list[Column]) -> tuple[Column, Column]:
    """The source and the target, if the flags and the file leave one sensible pair."""
    if len(table) < 2:
        raise file.error(f"needs two columns, fields or languages, and has {listed(table) or 0}.")
    flags = file.reading.source, file.reading.target
    followed = [found[0] if len(found := _fitting(table, x)) == 1 else None for x in file.followed]
    follows = len(set(followed)) == 2 and (all(followed) or not any(flags))
    source, target = followed if follows else (_find(file, table, x) if x else None for x in flags)
    candidates = _candidates(table)
    free = [x for x in candidates if x not in (source, target) and (x.may_be_side or any(flags))]
    if not source and free and (len(free) == 1 or free[0] is candidates[0]):
        source = free.pop(0)
    target = target or (free[0] if len(free) == 1 else None)
    if not source or not target or source is target:
        choices = listed(x if x.name else x.number for x in candidates)
        raise file.error(f"has no one obvious pair. Choose --source and --target among {choices}.")
    if file.reading.swap and not follows:
        source, target = target, source
    file.taken[:] = source.name, target.name
    file.note(f"{kind}, from {listed([source])} to {listed([target])}")
    return source, target


def _candidates(table: list[Column]) -> list[Column]:
    """Two or more columns that could be a side, with the source first."""
    prose = [x for x in table if x.is_prose]
    languages = [x for x in table if x.meaning and x.meaning not in names.ROLES]
    sides = [x for x in table if x.meaning in (names.SOURCE, names.TARGET)]
    named = languages if len(languages) > 1 else []
    named += sides if len({x.meaning for x in sides}) > 1 else []
    # A name may mislead: `cat` heads categories, and `source` where a sentence was found.
    in_prose = [x for x in named if x.is_prose]
    groups = (in_prose, named if in_prose else [], prose, named, table)
    found = next(group for group in groups if len(group) > 1)
    return sorted(found, key=lambda x: (x.meaning == names.TARGET) - (x.meaning == names.SOURCE))


def _find(file: File, table: list[Column], wanted: str) -> Column:
    if len(found := _fitting(table, wanted)) != 1:
        choices = listed(f"{x.number} {x.name}".strip() for x in found or table)
        raise file.error(f"has {len(found)} columns for {wanted!r}. Choose among {choices}.")
    return found[0]


def _fitting(table: list[Column], wanted: str) -> list[Column]:
    tests = (
        lambda x: x.name == wanted,
        lambda x: names.fold(wanted) in (names.fold(x.name), names.fold(x.label), str(x.number)),
        lambda x: x.meaning and x.meaning == names.meaning(wanted) != names.OTHER,
        lambda x: x.meaning and names.covers(names.language(wanted) or "", x.meaning),
    )
    return next(filter(None, (list(filter(test, table)) for test in tests if wanted)), [])
