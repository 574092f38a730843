"""The processor, and how fast it multiplies matrices."""

import os
import platform
import time
from pathlib import Path

from keras_attention.cli._startup import load_tensorflow

SIDE = 2048
PRODUCTS = 5


def _cpu_field(name):
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return ""


def processor():
    flags = [x for x in _cpu_field("flags").split() if x in ("avx2", "avx512f") or "bf16" in x]
    name = _cpu_field("model name") or platform.machine()
    return ", ".join([name, f"{len(os.sched_getaffinity(0))} cores", *flags])


def native_dtypes():
    return ["float32", "bfloat16"] if "bf16" in _cpu_field("flags") else ["float32"]


def operations_a_second(dtype):
    """In the fastest of a few products of large square matrices."""
    load_tensorflow()
    import tensorflow as tf

    matrix, times = tf.cast(tf.random.normal([SIDE, SIDE]), dtype), []
    for _ in range(PRODUCTS):
        began = time.perf_counter()
        tf.matmul(matrix, matrix)
        times.append(time.perf_counter() - began)
    return 2 * SIDE**3 / min(times)
