"""What TMX and XLIFF share: XML as a stream of units, inline codes, and languages with regions."""

import functools
import html.entities
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, TreeBuilder

from keras_attention.corpora._readers import columns, decoding, limits, names
from keras_attention.corpora._readers.reading import File, RawPairs, peek

PROLOG = r"(?s)(<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*(\[.*?\])?\s*>|\s+)*+<(\w+:)?"
LANG = "http://www.w3.org/XML/1998/namespace}lang"
# A file that was saved again often still claims the Unicode form that it had.
_DECLARATION = r"""(?i)^<\?xml[^>]*encoding\s*=\s*["'](?!utf|ucs|unicode)([\w.:-]+)"""
_NATIVE_CODES = {"bpt", "ept", "it", "ph", "ut", "x"}  # the markup of the original document
_BREAK = re.compile(r"\s*(<(br|/?p|w:br|w:tab)\b|\\(line|par|tab|n)\b)", re.IGNORECASE)


def units(file: File, tags: set[str]) -> Iterator[tuple[int, Element, list[Element]]]:
    """Each element of one of `tags`, with its line and its ancestors. Nothing is ever fetched."""
    from defusedxml.ElementTree import DefusedXMLParser

    builder, path, finished, line, waiting = TreeBuilder(), list[Element](), [], 0, 0
    parser = DefusedXMLParser(target=builder)
    parser.entity.update(html.entities.entitydefs)

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal line
        path.append(builder.start(tag := tag.rpartition("}")[2], attributes))
        line = parser.parser.CurrentLineNumber if tag in tags else line
        if len(path) > limits.DEEPEST_XML:
            raise file.error(f"nests tags deeper than the limit of {limits.DEEPEST_XML}.")

    def end(tag: str) -> None:
        builder.end(tag)
        if (element := path.pop()).tag in tags:
            finished.append((line, element, path.copy()))

    parser.parser.StartElementHandler, parser.parser.EndElementHandler = start, end
    parser.parser.ordered_attributes = False
    with file.parsing("is not valid XML, or declares entities"):
        for number, text in enumerate(decoding.text(file, _DECLARATION)):
            parser.feed(text if number else text.lstrip())  # nothing may precede the declaration
            if (waiting := 0 if finished else waiting + len(text)) > limits.MOST_HELD:
                raise file.error(limits.TOO_MUCH, line)
            yield from finished
            for ancestor in finished[-1][2] if finished else ():
                del ancestor[:]  # or the whole tree would stay in memory
            finished.clear()
        parser.close()
    yield from finished


def text_of(element: Element) -> str:
    if not len(element):
        return element.text or ""
    parts = [element.text or ""]
    for child in element:
        is_break = "lb" in (child.get("type"), child.get("ctype")) or _BREAK.match(child.text or "")
        parts.append(" " * bool(is_break) if child.tag in _NATIVE_CODES else text_of(child))
        parts.append(child.tail or "")
    return re.sub("  +", " ", "".join(parts))


def pairs(file: File, kind: str, texts: columns.Records, source: str = "") -> RawPairs:
    """Of texts by language code. The regions of a language are one, unless a unit has two."""
    sample, texts = peek(texts)
    asked = [_tag(flag) for flag in (file.reading.source, file.reading.target) if flag]
    primaries = [[_tag(code).split("-")[0] for code in unit] for _, unit in sample]
    apart = {x for unit in primaries for x in unit if unit.count(x) > 1}

    @functools.lru_cache(maxsize=1024)
    def side(code: str) -> str:
        primary = (tag := _tag(code)).split("-")[0]
        fitting = [x for x in asked if names.covers(x, tag)]
        return tag if primary in apart or tag in asked else max(fitting, key=len, default=primary)

    merged = ((line, {side(code): text for code, text in unit.items()}) for line, unit in texts)
    seen = {side(code) for _, unit in sample for code in unit}
    late = [x for x in asked if x not in seen and len(sample) == limits.SAMPLE_ROWS]
    return columns.pairs(file, kind, merged, [*seen & {side(source)}, *late])


def _tag(code: str) -> str:
    return names.language(code) or names.fold(code)
