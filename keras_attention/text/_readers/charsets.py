"""What bytes reveal of their encoding."""

import codecs
import re

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's, with which it starts
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_CONTROLS = re.compile(rb"[\0-\x08\x0e-\x1a]")
_SURE_UTF8_CHARACTERS = 4


def unicode_form(head: bytes) -> str | None:
    """The encoding that a byte order mark names, or UTF-16 where it shows without one."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if b"\0" not in head or (_utf8_counts(head)[1] == 0 and _control_share(head) < 0.1):
        return None
    texts = {name: head[: len(head) & ~1].decode(name, "replace") for name in _UTF16}
    spaces = {name: sum(map(text.count, " \t\r\n,;")) for name, text in texts.items()}
    best = max(_UTF16, key=spaces.__getitem__)
    readable = not re.search("[\0-\x08\ufffd]", texts[best][:-1])
    # In UTF-16 every line end has a zero byte beside it; a stray NUL does not do that.
    return (
        best if readable and spaces[best] and head.count(b"\0") >= head.count(b"\n") / 2 else None
    )


_UTF16 = ("utf-16-le", "utf-16-be")


def extends_ascii(encoding: str) -> bool:
    name = codecs.lookup(encoding).name
    stateful = name.startswith(("iso2022", "utf-7", "hz"))
    return not stateful and b"az\t\r\n".decode(name, "replace") == "az\t\r\n"


def is_binary(head: bytes) -> bool:
    return b"\0" in head and _control_share(head) > 0.05 and _utf8_counts(head)[1] > 0


def is_surely_utf8(data: bytes) -> bool:
    """Text in another encoding forms one UTF-8 character by chance, but not several in a row."""
    valid, invalid = _utf8_counts(data)
    return not invalid and valid >= _SURE_UTF8_CHARACTERS


def is_mostly_utf8(data: bytes) -> bool:
    valid, invalid = _utf8_counts(data)
    return valid >= invalid


def guess(data: bytes) -> tuple[str | None, bool]:
    """The likeliest legacy encoding, and whether it is the only plausible reading."""
    return None, False


def _control_share(data: bytes) -> float:
    return len(_CONTROLS.findall(data)) / len(data)


def _utf8_counts(data: bytes) -> tuple[int, int]:
    """How many characters beyond ASCII `data` has as UTF-8, and how many bytes are invalid."""
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(data)
    invalid = len(re.findall("[\udc80-\udcff]", text))
    return len(text) - len(text.encode("ascii", "ignore")) - invalid, invalid


def is_known(encoding: str) -> bool:
    try:
        b"a\0\0\0".decode(encoding, "replace")
        codecs.getincrementaldecoder(encoding)
    except (LookupError, ValueError):
        return False
    return codecs.lookup(encoding).name not in ("punycode", "unicode-escape", "raw-unicode-escape")
