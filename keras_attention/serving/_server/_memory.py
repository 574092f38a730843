"""Giving back the memory that a large request, or a change of versions, leaves behind."""

import contextlib
import ctypes
import gc


def release() -> None:
    gc.collect()  # a graph is full of cycles, and Python seldom looks for old ones
    trim()


def trim() -> None:
    """Otherwise glibc keeps freed pages in each thread's arena, and every peak adds to them."""
    with contextlib.suppress(OSError, AttributeError, TypeError):  # only glibc has the call
        ctypes.CDLL(None).malloc_trim(0)
