"""From bytes to text: a byte order mark decides, else --encoding, else UTF-8."""

import codecs
import io
import logging
import re
from collections.abc import Iterable, Iterator

from keras_attention.corpora._readers import limits
from keras_attention.corpora._readers.reading import File

_log = logging.getLogger(__name__)
_MARKS = {"\ufeff".encode(x): x for x in ("utf-32le", "utf-32be", "utf-16le", "utf-16be", "utf-8")}
_BAD_BYTE = "\ud800"  # decoded in its place, so that its line is known
codecs.register_error(__name__, lambda error: (_BAD_BYTE, error.end))  # type: ignore[attr-defined]


def start(file: File) -> str:
    """The first of the text, by which its format is told."""
    return file.head.decode(_encoding(file), "replace").lstrip("\ufeff \t\r\n")


def lines(file: File, declaration: str = "", in_pieces: bool = False) -> Iterator[str]:
    """Each line as soon as it has ended, or the text `in_pieces` with their line ends.

    The pattern `declaration` finds the encoding in a format that states its own.
    """
    if (first := start(file)).count("\0") > 1 + len(first) / 10:
        raise file.error("is not a text file, or needs an --encoding such as utf-16le.")
    declared = declaration and re.search(declaration, first)
    encoding = _encoding(file, declared[1] if declared else "utf-8")
    as_utf8 = codecs.getincrementaldecoder("utf-8")(__name__).decode(file.head)
    if not (encoding.startswith("utf") or as_utf8.isascii() or _BAD_BYTE in as_utf8):
        _log.warning(f"{file.name} seems to be UTF-8, but is read as {encoding}")
    # In other files a CR is a stray, which must not shift the lines against the other side's.
    ends_in_cr = first.rstrip("\r").count("\r") > 2 * first.count("\n")
    text = io.TextIOWrapper(file.stream, encoding, __name__, None if ends_in_cr else "\n")
    size, number = 1 << 16 if in_pieces else limits.MOST_HELD + 1, 1
    while line := text.readline(size):
        if _BAD_BYTE in line:
            raise file.error(
                f"is not {encoding.upper()}. Give its --encoding, like cp1252.", number
            )
        if len(line) > limits.MOST_HELD:
            raise file.error(limits.TOO_MUCH, number)
        number += line[-1] == "\n"
        line = line.removeprefix("\ufeff")
        yield line if in_pieces else line.rstrip("\r\n").replace("\r", " ")


def whole(file: File, lines: Iterable[str]) -> str:
    """For a parser that does not stream."""
    text = io.StringIO()
    for line in lines:
        text.write(f"{line}\n")
        if text.tell() > limits.MOST_HELD:
            raise file.error(f"{limits.TOO_MUCH} Write it as JSON Lines, or split it.")
    return text.getvalue()


def _encoding(file: File, default: str = "utf-8") -> str:
    marked = (name for mark, name in _MARKS.items() if file.head.startswith(mark))
    name = next(marked, file.reading.encoding or default)
    with file.parsing(f"cannot be read, as {name!r} is not an encoding"):
        b"a\0\0\0".decode(name, __name__)
    return re.sub(r"^utf-(16|32)$", r"\g<0>le", codecs.lookup(name).name)  # these need a mark
