"""What works where a dependency is missing. Each test hides some from a process of its own."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

FIT_AND_SEARCH = """
import numpy as np, keras, keras_attention
from keras_attention import models, search
model = models.luong(9, 9, units=4, window="local_p")
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit([np.array([[4, 5]]), np.array([[2, 5]])], np.array([[5, 3]]), verbose=0)
model.save("model.keras")
print(keras_attention.load_model("model.keras").generate([[4]], search.Beam(2)).ids.shape[0])
"""
AS_ON_WINDOWS = """
import os, sys
import keras_attention.cli, keras_attention.export, keras_attention.serving
sys.platform = "win32"
del os.chown
print(keras_attention.export_model(model, "export").name, os.listdir("export"))
for _ in range(2):
    with keras_attention._storage.files.replacing(keras_attention.export.Path("x")) as draft:
        draft.touch()
"""
TRAIN = """
from keras_attention.cli import main
sys.stderr = sys.stdout
print(main(["train", "--train", "pairs.tsv", "--out", "run"]))
"""


def run_without(packages, program, directory, backend):
    hiding = f"import sys; sys.modules.update(dict.fromkeys({packages}))"
    done = subprocess.run(
        [sys.executable, "-c", hiding + program],
        cwd=directory,
        env=os.environ | {"KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_without_tensorflow_text_a_model_trains_and_exports(tmp_path):
    program = FIT_AND_SEARCH + AS_ON_WINDOWS + TRAIN
    *results, message, status = run_without(["tensorflow_text"], program, tmp_path, "tensorflow")
    assert results == ["1", "1 ['1']"]
    assert "tensorflow-text is not installed" in message and status == "1"


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_another_backend_needs_no_tensorflow(tmp_path, backend):
    hidden = ["tensorflow", "tensorflow_text", "tensorflow_serving", "grpc"]
    result, message, status = run_without(hidden, FIT_AND_SEARCH + TRAIN, tmp_path, backend)
    assert result == "1"
    assert "tensorflow is not installed" in message and status == "1"
