"""Reading the tokens that a translator returns."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

SPACE = "▁"
"""Stands for the space before a word, at the start of the word's first token."""

_BYTE = re.compile("<0x[0-9A-F]{2}>")


class Spelling(NamedTuple):
    text: str
    """With real spaces. A byte has the whole character that it is a part of."""
    part: int = 1
    parts: int = 1


def spellings(tokens: Sequence[str]) -> Iterator[Spelling]:
    """What each token spells."""
    for are_bytes, run in itertools.groupby(tokens, lambda token: bool(_BYTE.fullmatch(token))):
        if not are_bytes:
            yield from (Spelling(token.replace(SPACE, " ")) for token in run)
            continue
        content = bytes(int(token[1:-1], 16) for token in run)
        for character in content.decode(errors="surrogateescape"):
            parts = len(character.encode(errors="surrogateescape"))
            shown = "\ufffd" if "\udc80" <= character <= "\udcff" else character
            yield from (Spelling(shown, part + 1, parts) for part in range(parts))


def word_numbers(tokens: Sequence[str], text: str) -> list[int | None]:
    """For each token of `text`, the index of its word in `text.split()`.

    A space belongs to the word after it, and to none if there is no such word.
    """
    # The tokenizer drops byte order marks, and takes its own mark for a space.
    owners = dict(
        enumerate(
            number
            for number, word in enumerate(text.split())
            for _ in word.replace("\ufeff", "").replace(SPACE, " ").split()
        )
    )
    numbers, finished, inside = [], 0, False
    for spelling in spellings(tokens):
        if inside and spelling.text[:1].isspace():
            finished, inside = finished + 1, False
        inside = inside or bool(spelling.text.strip())
        numbers.append(owners.get(finished))
    return numbers
