"""The processor, and how fast it multiplies matrices."""

import os
import platform
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from keras_attention._backend.startup import load_tensorflow

SIDE = 2048
PRODUCTS = 5


def _cpu_field(name):
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return ""


def _cores():
    return len(os.sched_getaffinity(0))


def processor():
    flags = [x for x in _cpu_field("flags").split() if x in ("avx2", "avx512f") or "bf16" in x]
    name = _cpu_field("model name") or platform.machine()
    return ", ".join([name, f"{_cores()} cores", *flags])


def native_dtypes():
    return ["float32", "bfloat16"] if "bf16" in _cpu_field("flags") else ["float32"]


def operations_a_second(dtype):
    """On all cores, in the fastest of a few products of large square matrices."""
    if dtype == "float32":  # without oneDNN, TensorFlow reaches half of NumPy's rate at this size
        matrix, multiply, at_once = np.ones([SIDE, SIDE], dtype), np.matmul, 1
    else:
        load_tensorflow()
        import tensorflow as tf

        # TensorFlow may have been told to give each operation one thread.
        matrix, multiply, at_once = tf.ones([SIDE, SIDE], dtype), tf.matmul, _cores()
    times = []
    with ThreadPoolExecutor(at_once) as pool:
        for _ in range(PRODUCTS):
            began = time.perf_counter()
            list(pool.map(multiply, [matrix] * at_once, [matrix] * at_once))
            times.append(time.perf_counter() - began)
    return at_once * 2 * SIDE**3 / min(times)
