"""Fitting training to a CPU: its cores, its memory allocator and its arithmetic."""

import os
from pathlib import Path

import tensorflow as tf

from keras_attention.models import Seq2Seq

_MICRO_BATCHES = 2
_LEAST_WEIGHTS = 500_000  # with fewer, setting up either speed-up costs more than it saves
_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}


def prepare() -> None:
    """Call this before TensorFlow runs anything."""
    # Otherwise each update's tensors go back to the system, which must then clear new pages.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    # oneDNN compiles a kernel for each shape, and an epoch has more than the 1,024 that it keeps.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")


def micro_batches_for(model: Seq2Seq) -> int:
    """Into how many micro-batches a device splits its batch, to run them side by side.

    A recurrent step is too small for threads to share: waking them takes as long as the work.
    """
    return _MICRO_BATCHES if _is_work_for_a_cpu(model) else 1


def fastest_precision(model: Seq2Seq) -> str:
    """bfloat16 doubles the rate of matrix products where it is built in, and is slow elsewhere."""
    try:
        flags = set(Path("/proc/cpuinfo").read_text(encoding="ascii", errors="replace").split())
    except OSError:
        return "float32"
    return "mixed_bfloat16" if flags & _BFLOAT16_FLAGS and _is_work_for_a_cpu(model) else "float32"


def _is_work_for_a_cpu(model: Seq2Seq) -> bool:
    return model.count_params() >= _LEAST_WEIGHTS and not tf.config.get_visible_devices("GPU")
