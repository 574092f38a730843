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
_UTF16 = ("utf-16-le", "utf-16-be")
_SURE_UTF8_CHARACTERS = 4

_USUAL = (
    *(f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 1257, 874, 932, 949)),
    *("gb18030", "big5hkscs", "euc_jis_2004", "koi8-r", "iso8859-2"),
)
_FEWEST_LINES = 3
_LEAST_SCORE = 0.1
_TIE = 0.99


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


def extends_ascii(encoding: str) -> bool:
    name = codecs.lookup(encoding).name
    stateful = name.startswith(("iso2022", "utf-7", "hz"))
    return not stateful and b"az\t\r\n".decode(name, "replace") == "az\t\r\n"


def is_binary(head: bytes) -> bool:
    # Fixed-width exports pad good text with NULs, so those alone show nothing.
    others = head.replace(b"\0", b"")
    return 0 < len(others) < len(head) and _control_share(others) > 0.05


def is_surely_utf8(data: bytes) -> bool:
    """Text in another encoding forms one UTF-8 character by chance, but not several in a row."""
    valid, invalid = _utf8_counts(data)
    return not invalid and valid >= _SURE_UTF8_CHARACTERS


def start_of_utf8(data: bytes) -> int | None:
    """Where, in legacy text, more lines in a row are UTF-8 than chance would explain."""
    start = at = lines = characters = 0
    for line in data.splitlines(keepends=True):
        if not line.isascii():
            valid, invalid = _utf8_counts(line)
            start = start if lines else at
            lines, characters = (0, 0) if invalid else (lines + 1, characters + valid)
            if lines >= _FEWEST_LINES and characters >= _FEWEST_LINES + _SURE_UTF8_CHARACTERS:
                return start
        at += len(line)
    return None


def is_mostly_utf8(data: bytes) -> bool:
    valid, invalid = _utf8_counts(data)
    return valid >= invalid


def guess(lines: bytes) -> tuple[str | None, bool]:
    """The likeliest legacy encoding of lines that are not ASCII, and whether it is certain.

    It is certain if there are enough lines, they look like a language, and no usual encoding that
    reads them differently scores about as well.
    """
    import chardet

    era = chardet.EncodingEra.ALL & ~chardet.EncodingEra.MAINFRAME
    readings = [
        (codecs.lookup(name).name, found["confidence"], text)
        for found in chardet.detect_all(
            lines, ignore_threshold=True, encoding_era=era, compat_names=False
        )
        if (name := found["encoding"]) and (text := _as_text(lines, name))
    ]
    if not readings:
        return None, False
    name, score, text = readings[0]
    usual = [reading for reading in readings if reading[0] in _USUAL]
    rivalled = any(other != text and near > _TIE * score for _, near, other in usual)
    # Windows code pages extend their ISO twins, and later lines may need that.
    alike = {name for name, near, other in usual if other == text and near > _TIE * score}
    name = min(alike, key=_USUAL.index, default=name)
    return name, not rivalled and score >= _LEAST_SCORE and len(lines.splitlines()) >= _FEWEST_LINES


def _as_text(data: bytes, encoding: str) -> str | None:
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data)
    except (LookupError, UnicodeError):
        return None
    return None if re.search("[\x80-\x9f]", text) else text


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
