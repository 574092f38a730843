"""From bytes to text: a byte order mark decides, else --encoding, else UTF-8."""

import codecs
import logging
import re
from collections.abc import Iterable, Iterator

from keras_attention.corpora._readers import limits
from keras_attention.corpora._readers.reading import File

_log = logging.getLogger(__name__)
_MARKS = {"\ufeff".encode(x): x for x in ("utf-32le", "utf-32be", "utf-16le", "utf-16be", "utf-8")}
_BAD_BYTE = "\ud800"  # decoded in its place, so that its line is known
codecs.register_error(__name__, lambda error: (_BAD_BYTE, error.end))


def start(file: File) -> str:
    """The first of the text, by which its format is told."""
    return file.head.decode(_encoding(file), "replace").lstrip("\ufeff \t\r\n")


def text(file: File, declaration: str = "") -> Iterator[str]:
    """The text in pieces. `declaration` finds the encoding in a format that states its own."""
    if (first := start(file)).count("\0") > 1 + len(first) / 100:
        raise file.error("is not a text file, or needs an --encoding such as utf-16le.")
    declared = declaration and re.search(declaration, first)
    encoding = _encoding(file, declared[1] if declared else "utf-8")
    as_utf8 = codecs.getincrementaldecoder("utf-8")(__name__).decode(file.head)
    if not (encoding.startswith("utf") or as_utf8.isascii() or _BAD_BYTE in as_utf8):
        _log.warning(f"{file.name} seems to be UTF-8, but is read as {encoding}")
    # In other files a CR is a stray, which must not shift the lines against the other side's.
    ends_in_cr, line = first.rstrip("\r").count("\r") > 2 * first.count("\n"), 1
    for piece in codecs.iterdecode(iter(file.stream.read1, b""), encoding, __name__):
        piece, bad, _ = (re.sub("\r\n?", "\n", piece) if ends_in_cr else piece).partition(_BAD_BYTE)
        yield piece.removeprefix("\ufeff").replace("\n\ufeff", "\n")  # joined files have several
        line += piece.count("\n")
        if bad:
            raise file.error(f"is not {encoding.upper()}. Give its --encoding, like cp1252.", line)


def lines(file: File, declaration: str = "") -> Iterator[str]:
    """Each line without its end, as soon as that has arrived."""
    pending, count = "", 0
    for piece in text(file, declaration):
        *complete, rest = piece.split("\n")
        if len(pending := pending + (complete[0] if complete else rest)) > limits.MOST_HELD:
            raise file.error(limits.TOO_MUCH, count + 1)
        if complete:
            complete[0], pending, count = pending, rest, count + len(complete)
            yield from [line.rstrip("\r").replace("\r", " ") for line in complete]
    if pending:
        yield pending.rstrip("\r").replace("\r", " ")


def whole(file: File, lines: Iterable[str]) -> list[str]:
    """For a parser that does not stream."""
    held, size = [], 0
    for line in lines:
        held.append(line)
        if (size := size + len(line) + 1) > limits.MOST_HELD:
            raise file.error(f"{limits.TOO_MUCH} Write it as JSON Lines, or split it.")
    return held


def _encoding(file: File, default: str = "utf-8") -> str:
    marked = (name for mark, name in _MARKS.items() if file.head.startswith(mark))
    name = next(marked, file.reading.encoding or default)
    with file.parsing(f"cannot be read, as {name!r} is not an encoding"):
        b"a\0\0\0".decode(name, __name__)
    return re.sub(r"^utf-(16|32)$", r"\g<0>le", codecs.lookup(name).name)  # these need a mark
