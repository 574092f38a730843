"""Giving back the memory that loading or unloading a version leaves behind."""

import contextlib
import ctypes
import gc


def release() -> None:
    gc.collect()  # a graph is full of cycles, and Python seldom looks for old ones
    # Otherwise glibc keeps freed pages in each thread's arena, and every swap adds to them.
    with contextlib.suppress(OSError, AttributeError):  # other C libraries lack the call
        ctypes.CDLL(None).malloc_trim(0)
