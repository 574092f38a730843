"""Fitting training to a CPU: its memory allocator and its arithmetic."""

import os
from pathlib import Path

from keras_attention.models import Seq2Seq
from keras_attention.models._token_loss import is_work_for_a_cpu

_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}


def prepare() -> None:
    """Call this before TensorFlow runs anything."""
    # Otherwise each update's tensors go back to the system, which must then clear new pages.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    # oneDNN compiles a kernel for each shape, and an epoch has more than the 1,024 that it keeps.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")


def fastest_precision(model: Seq2Seq) -> str:
    """bfloat16 doubles the rate of matrix products where it is built in, and is slow elsewhere."""
    try:
        flags = set(Path("/proc/cpuinfo").read_text(encoding="ascii", errors="replace").split())
    except OSError:
        return "float32"
    return "mixed_bfloat16" if flags & _BFLOAT16_FLAGS and is_work_for_a_cpu(model) else "float32"
