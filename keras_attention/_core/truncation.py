"""The one warning about rows that were cut."""

import warnings
from collections.abc import Sequence

from keras_attention.errors import TruncationWarning


def warn(flags: Sequence[bool], what: str, advice: str = "", stacklevel: int = 3) -> None:
    """Say "2 of 5 WHAT, the first at index 3", by default on the line that called the caller."""
    if positions := [at for at, flag in enumerate(flags) if flag]:
        message = f"{len(positions)} of {len(flags)} {what}, the first at index {positions[0]}."
        warnings.warn(f"{message} {advice}".strip(), TruncationWarning, stacklevel=stacklevel)
