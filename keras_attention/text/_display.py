"""Showing a user's text where control characters would act."""

import unicodedata

_LONGEST = 200


def printable(text: str) -> str:
    """The start of `text` on one line, with control characters spelled out."""
    shown = "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") else c
        for c in text[:_LONGEST]
    )
    return shown + "…" * (len(text) > _LONGEST)
