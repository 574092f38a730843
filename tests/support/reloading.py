"""Loading `.keras` files in a fresh process, on any backend."""

import importlib.util
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

_ROOT = Path(__file__).parents[2]
_PROGRAM = """
import importlib, pathlib, pickle, sys
import keras, numpy as np
import keras_attention

jobs, modules = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
for module in modules:
    importlib.import_module(module)
results = []
for path, inputs in jobs:
    outputs = keras.saving.load_model(path)(inputs)
    results.append([np.array(keras.ops.convert_to_numpy(x)) for x in keras.tree.flatten(outputs)])
pathlib.Path(sys.argv[1]).write_bytes(pickle.dumps(results))
"""


def run_reloaded(jobs, directory, backend="tensorflow", modules=()):
    """Save the model of each `(model, inputs)` job, then load and call them all in one process.

    `modules` are imported first, to register a test's own classes. Each result is a flat list.
    """
    if importlib.util.find_spec(backend) is None:
        pytest.skip(f"{backend} is not installed")
    saved = []
    for number, (model, inputs) in enumerate(jobs):
        saved.append((str(directory / f"{number}.keras"), inputs))
        model.save(saved[-1][0])
    exchange = directory / "exchange.pickle"
    exchange.write_bytes(pickle.dumps((saved, list(modules))))
    process = subprocess.run(
        [sys.executable, "-c", _PROGRAM, str(exchange)],
        env={**os.environ, "KERAS_BACKEND": backend},
        cwd=_ROOT,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr[-4000:]
    return pickle.loads(exchange.read_bytes())
