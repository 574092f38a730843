"""TMX translation memories, parsed as a stream by expat."""

import collections
import functools
import html.entities
import re
from collections.abc import Iterator
from typing import Any, NoReturn
from xml.parsers import expat

from keras_attention.corpora._readers import charsets, decoding, limits, names
from keras_attention.corpora._readers.reading import RawPair, Reading, announce, listed, peek
from keras_attention.corpora._readers.unpacking import Source
from keras_attention.corpora._skips import Skips
from keras_attention.errors import InputError
from keras_attention.text._display import printable

Unit = tuple[int, dict[str, str]]
"""A line number, and the text for each language code."""

_START = re.compile(r"\s*<(\?xml\s|!DOCTYPE\s|(!--.*?<)?tmx[\s>])", re.DOTALL)
_DECLARATION = re.compile(r"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.:-]+)""")
_NATIVE_CODES = {"bpt", "ept", "it", "ph", "ut"}
"""These hold the markup of the original document, which is not part of the sentence."""
_BREAK = re.compile(r"\s*(<(br|/?p|w:br|w:tab)\b|\\(line|par|tab|n)\b)", re.IGNORECASE)
_CUSTOM_REFERENCE = re.compile(r"&(?!(amp|lt|gt|quot|apos|#\w+);)[^\s;]+;")
_DEEPEST = 100


def recognises(source: Source) -> bool:
    return bool(_START.match(_start_of(source)))


def read(source: Source, reading: Reading, skips: Skips) -> Iterator[RawPair]:
    parser = _Parser(source.name)
    units = parser.units(decoding.decode(source, reading.encoding or _declared(source)))
    sample, units = peek(units, lambda unit: sum(map(len, unit[1].values())))
    if not sample:
        return
    seen = collections.Counter(code for _, texts in sample for code in texts)
    tags = reading.directed(*_choose(source.name, seen, parser.source_language, reading))
    taken = [[code for code in seen if _pick((code,), *sides)] for sides in (tags, tags[::-1])]
    others = listed([printable(code) for code in seen if code not in taken[0] + taken[1]])
    shown = [printable(" or ".join(codes) or tag) for codes, tag in zip(taken, tags, strict=True)]
    announce(source.name, "TMX", shown[0], shown[1], others)
    found = False
    for number, texts in units:
        codes = tuple(texts)
        first, second = _pick(codes, tags[0], tags[1]), _pick(codes, tags[1], tags[0])
        if first is not None and second is not None and first != second:
            found = True
            yield texts[first], texts[second], number
        else:
            skips.add(f"with no text in {printable(tags[first is not None])}", number)
            if not found and len(seen) < limits.SAMPLE_ROWS:
                seen.update(codes)
    if not found:
        _refuse_languages(source.name, f"has no unit in both {tags[0]!r} and {tags[1]!r}", seen)


def _start_of(source: Source) -> str:
    form = charsets.unicode_form(source.head) or "utf-8"
    return source.head[:1024].decode(form, "replace").lstrip("\ufeff")


def _declared(source: Source) -> str | None:
    """A declared legacy encoding. Files that were saved again often still claim a Unicode one."""
    declared = _DECLARATION.match(_start_of(source))
    if not declared or declared[1].lower().startswith(("utf", "ucs", "unicode")):
        return None
    return declared[1] if charsets.is_known(declared[1]) else None


def _choose(
    name: str, seen: collections.Counter[str], declared: str, reading: Reading
) -> tuple[str, str]:
    """Two language tags. One without a region stands for every region."""
    codes = sorted(seen, key=lambda code: (not _pick((code,), _tag(declared)), -seen[code]))
    tags = list(dict.fromkeys(names.primary(_tag(code)) for code in codes))
    if len(tags) < 2:  # one language in two regions
        tags = sorted(dict.fromkeys(map(_tag, codes)), key=lambda tag: tag != _tag(declared))
    chosen = [wanted and _tag(wanted) for wanted in (reading.source, reading.target)]
    for side in (0, 1):
        other = chosen[1 - side]
        free = (tag for tag in tags if not other or tag not in (other, names.primary(other)))
        chosen[side] = chosen[side] or next(free, None)
    if not chosen[0] or not chosen[1] or chosen[0] == chosen[1]:
        _refuse_languages(name, "needs two different languages", seen)
    return chosen[0], chosen[1]


def _refuse_languages(name: str, problem: str, seen: collections.Counter[str]) -> NoReturn:
    has = listed([printable(code) for code in seen]) or "none"
    raise InputError(f"{name} {problem}. Its languages, for --source and --target, are: {has}.")


@functools.lru_cache(maxsize=1024)
def _tag(code: str) -> str:
    return names.language(code) or names.fold(code)


@functools.lru_cache(maxsize=1024)
def _pick(codes: tuple[str, ...], tag: str, other: str = "") -> str | None:
    """Which of a unit's codes is `tag`, or else a form of it that is not the `other` side."""
    fitting = [code for code in codes if names.covers(tag, _tag(code)) and _tag(code) != other]
    return min(fitting, key=lambda code: (_tag(code) != tag, _tag(code)), default=None)


class _Parser:
    """Collects units from expat's events. No DTD or external entity is ever fetched."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.source_language = ""
        self._finished: list[Unit] = []
        self._unit: Unit = (0, {})
        self._language = ""
        self._parts: list[str] | None = None  # of the open segment
        self._depth = self._open_codes = self._entities = self._unit_size = 0
        self._had_codes = False
        self._expat = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = self._declare_entity
        parser.SkippedEntityHandler = self._undeclared_entity

    def units(self, pieces: Iterator[str]) -> Iterator[Unit]:
        waiting, begun = 0, False
        try:
            for text in pieces:
                if not begun:  # expat wants the declaration at the very start
                    text = text.lstrip()
                    begun = bool(text)
                self._expat.Parse(text, False)
                waiting = 0 if self._finished else waiting + len(text)
                self._limit(waiting)
                yield from self._finished
                self._finished.clear()
            self._expat.Parse("", True)
        except expat.ExpatError as error:
            raise InputError(
                f"{self._name}: line {error.lineno:,} is not valid XML: "
                f"{expat.ErrorString(error.code)}."
            ) from None
        yield from self._finished

    def _refuse(self, problem: str) -> NoReturn:
        raise InputError(f"{self._name}: line {self._expat.CurrentLineNumber:,} {problem}.")

    def _limit(self, size: int) -> None:
        if size > limits.LONGEST_LINE:
            self._refuse(
                f"is in a unit longer than the limit of {limits.LONGEST_LINE:,} characters"
            )

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth == 1 and tag.lower() != "tmx":
            self._refuse(f"starts <{printable(tag)}>, but the only XML that can be read is TMX")
        if self._depth > _DEEPEST:
            self._refuse(f"nests tags deeper than the limit of {_DEEPEST}")
        if self._parts is not None:
            if tag in _NATIVE_CODES:
                self._open_codes += 1
                self._had_codes = True
                if attributes.get("type") == "lb":
                    self._parts.append(" ")
        elif tag == "seg":
            self._parts, self._had_codes = [], False
        elif tag == "tuv":
            self._language = attributes.get("xml:lang") or attributes.get("lang", "")
        elif tag == "tu":
            self._unit, self._unit_size = (self._expat.CurrentLineNumber, {}), 0
        elif tag == "header":
            self.source_language = attributes.get("srclang", "")

    def _end(self, tag: str) -> None:
        self._depth -= 1
        if self._parts is None:
            if tag == "tu":
                self._finished.append(self._unit)
        elif tag in _NATIVE_CODES:
            self._open_codes -= 1
        elif tag == "seg":
            text = "".join(self._parts)
            text = re.sub("  +", " ", text) if self._had_codes else text
            if self._language:
                self._unit[1].setdefault(self._language, text)
            self._parts = None

    def _text(self, text: str) -> None:
        if self._parts is not None:
            self._unit_size += len(text)
            self._limit(self._unit_size)
            if not self._open_codes:
                self._parts.append(text)
            elif _BREAK.match(text):
                self._parts.append(" ")

    def _declare_entity(self, name: str, is_parameter: bool, value: str | None, *_: Any) -> None:
        self._entities += 1
        entity = f"declares the XML entity {printable(name)!r}"
        if value is None:
            self._refuse(f"{entity} as another file, which is never read")
        if is_parameter or _CUSTOM_REFERENCE.search(value):
            self._refuse(f"{entity} through other entities, which is past the limit")
        if len(value) > limits.LONGEST_ENTITY or self._entities > limits.MOST_ENTITIES:
            self._refuse(
                f"{entity} past the limit of {limits.MOST_ENTITIES:,} entities of "
                f"{limits.LONGEST_ENTITY:,} characters"
            )

    def _undeclared_entity(self, name: str, is_parameter: bool) -> None:
        """Expat passes over these in a file that names a DTD, which would lose text silently."""
        if f"{name};" not in html.entities.html5:
            self._refuse(
                f"uses the XML entity {printable(name)!r}, which the file does not declare"
            )
        self._text(html.entities.html5[f"{name};"])
