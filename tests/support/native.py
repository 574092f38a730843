"""Running exports on the C++ loader that stock TF Serving uses."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support import native_loader
from tests.support.native_loader import NativeError


def _plain(value):
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    raise TypeError(f"cannot send a {type(value).__name__} to the loader")


def run_native(jobs, site=None):
    """Run `(version_dir, inputs, signature)` jobs in one fresh process.

    Each result maps output names to nested lists, with strings as `str`. The first job that fails
    raises `NativeError`, which has `code` and `message`. `site` is a directory that holds other
    `tensorflow` and `tensorflow_text` packages to take the libraries from.
    """
    if sys.platform != "linux":
        pytest.skip("the C++ loader is driven on Linux only")
    jobs = [(str(directory), dict(inputs), signature) for directory, inputs, signature in jobs]
    process = subprocess.run(
        [sys.executable, native_loader.__file__, *([f"--site={site}"] if site else [])],
        input=json.dumps(jobs, default=_plain),
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise RuntimeError(f"the loader ended with status {process.returncode}:\n{process.stderr}")
    replies = json.loads(process.stdout)
    for reply in replies:
        if "error" in reply:
            raise NativeError(reply["code"], reply["error"])
    return [reply["outputs"] for reply in replies]
