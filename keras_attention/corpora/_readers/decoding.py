"""From bytes to text, and from text to lines."""

import codecs
import itertools
import logging
import re
from collections.abc import Iterator

from keras_attention.corpora._readers import charsets, limits
from keras_attention.corpora._readers.unpacking import Source
from keras_attention.errors import InputError

_log = logging.getLogger(__name__)

_EVIDENCE_CHUNKS = 32
_EVIDENCE_BYTES = 1 << 16
_ANY_END = re.compile(r"\r\n?|\n")
_LONE_CR = re.compile(r"\r[^\r\n]")


def lines(source: Source, encoding: str | None, cut: bool = False) -> Iterator[str]:
    """The lines without their ends, each as soon as it is complete.

    LF and CRLF end a line. CR does so only in a file whose lines end that way: elsewhere it is a
    stray, which would shift every later line against the other file, and becomes a space.

    Args:
        source: The bytes.
        encoding: What the user said that they are.
        cut: Shorten a line past the limit, in place of refusing the file.
    """
    pending, number, cr_ends = "", 0, None
    for text in decode(source, encoding):
        pending += text
        if cr_ends is None and ("\n" in text or "\r" in pending):
            feeds, returns = pending.count("\n"), len(_LONE_CR.findall(pending))
            if feeds or returns > 2:
                cr_ends = returns > 2 * feeds
        if cr_ends:
            # A last CR may be half of a CRLF.
            held = "\r" * pending.endswith("\r")
            *complete, pending = _ANY_END.split(pending.removesuffix("\r"))
            pending += held
        elif "\n" in text:
            *complete, rest = pending.split("\n")
            if "\r" in pending:
                complete = [line.rstrip("\r").replace("\r", " ") for line in complete]
            pending = rest
        else:
            complete = []
        if not cut and len(complete[0] if complete else pending) > limits.LONGEST_LINE:
            raise InputError(
                f"{source.name}: line {number + 1:,} is longer than the limit of "
                f"{limits.LONGEST_LINE:,} characters."
            )
        if cut and len(pending) > limits.LONGEST_TEXT:
            pending = pending[: limits.LONGEST_TEXT] + pending[-1]
        number += len(complete)
        yield from complete
    if pending and cr_ends is False:
        yield pending.rstrip("\r").replace("\r", " ")
    elif pending:
        yield from pending.removesuffix("\r").split("\r")


def decode(source: Source, encoding: str | None) -> Iterator[str]:
    """The text in pieces. Whatever precedes a byte that cannot be read comes before the error."""
    if source.workbook:
        raise InputError(
            f"{source.name} is a workbook or another Office file, not plain text. Save the texts "
            "in a text file, one on each line."
        )
    feeds = returns = 0
    try:
        for text in _pieces(source, encoding):
            feeds, returns = feeds + text.count("\n"), returns + text.count("\r")
            yield text
    except _UndecodableError as error:
        line = 1 + (returns if returns > 2 * feeds else feeds)
        raise InputError(f"{source.name}: line {line:,} {error}") from None


class _UndecodableError(Exception):
    """The end of a sentence that starts with the line's number."""


def _pieces(source: Source, given: str | None) -> Iterator[str]:
    chunks = source.chunks
    if marked := charsets.unicode_form(source.head):
        yield from _strictly(chunks, marked, "so the file is damaged or mixes encodings.")
        return
    if given and not charsets.extends_ascii(given):
        given = {"utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(codecs.lookup(given).name, given)
        yield from _strictly(chunks, given, "so give another --encoding.")
        return
    if not given and charsets.is_binary(source.head):
        raise InputError(f"{source.name} is not a text file, or needs an --encoding.")
    # ASCII reads the same in every remaining encoding, so the choice waits for other bytes.
    start = b""
    for chunk in chunks:
        if not chunk.isascii():
            start = chunk
            break
        yield chunk.decode("ascii")
    ahead, evidence = _look_ahead(start, chunks, source.live)
    chunks = itertools.chain(ahead, chunks)
    if given and not charsets.is_surely_utf8(evidence):
        yield from _strictly(chunks, given, "so give another --encoding.")
    elif charsets.is_mostly_utf8(evidence):
        if given and not codecs.lookup(given).name.startswith("utf-8"):
            _log.info(f"{source.name} is UTF-8, so it is not read as {given}")
        advice = "though other text in the file is. Repair the line, or give --encoding."
        yield from _strictly(chunks, "utf-8", advice)
    else:
        guess, sure = charsets.guess(evidence)
        if guess and sure:
            _log.info(f"{source.name} is not UTF-8: reading it as {guess} (see --encoding)")
            advice = "which the lines before it seemed to be. Give --encoding."
            yield from _strictly(_never_utf8(chunks), guess, advice)
        else:
            advice = (
                f"and its encoding is not certain. Give one, as in --encoding {guess or 'cp1252'}"
            )
            yield from _strictly(chunks, "utf-8", advice)


def _look_ahead(start: bytes, chunks: Iterator[bytes], live: bool) -> tuple[list[bytes], bytes]:
    """The chunks that were read from `start` on, and their lines that are not ASCII."""
    ahead, size = [], 0
    for chunk in itertools.chain(
        [start], itertools.islice(chunks, 0 if live else _EVIDENCE_CHUNKS)
    ):
        ahead.append(chunk)
        size += sum(len(line) for line in chunk.splitlines() if not line.isascii())
        if size > _EVIDENCE_BYTES:
            break
    telling = [line for line in b"".join(ahead).splitlines(keepends=True) if not line.isascii()]
    return ahead, b"".join(telling)


def _never_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A single-byte encoding accepts anything, so UTF-8 that was appended would pass as junk."""
    for chunk in chunks:
        if (start := charsets.start_of_utf8(chunk)) is not None:
            yield chunk[:start]
            raise _UndecodableError(
                "is UTF-8, but the lines before it are not. Convert them, or give --encoding."
            )
        yield chunk


def _strictly(chunks: Iterator[bytes], encoding: str, advice: str) -> Iterator[str]:
    decoder, at_start = codecs.getincrementaldecoder(encoding)(), True
    for chunk in itertools.chain(filter(None, chunks), [b""]):
        state, failed = decoder.getstate(), False
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            decoder.setstate(state)
            good = max(0, len(chunk) - len(error.object) + error.start)
            text, failed = decoder.decode(chunk[:good]), True
        yield text.removeprefix("\ufeff") if at_start else text
        at_start = at_start and not text
        if failed:
            raise _UndecodableError(f"is not {encoding.upper()}, {advice}")
