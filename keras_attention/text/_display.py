"""Showing a user's text where control characters would act."""

import unicodedata


def printable(text: str, longest: int = 200) -> str:
    """The start of `text` on one line, with control characters spelled out."""
    shown = "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") else c
        for c in text[:longest]
    )
    return shown + "…" * (len(text) > longest)
