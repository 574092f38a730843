"""Settings that all tests share. Keras is imported only if a collected test needs it."""

import gc
import os

import hypothesis
import pytest

# With tiny models, nearly all of JAX's time would go into optimising them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")


def pytest_configure(config):
    config.addinivalue_line("markers", "tensorflow: skipped on Keras's other backends")


def pytest_collection_finish():
    gc.freeze()  # each full collection would otherwise walk all of TensorFlow


def pytest_runtest_setup(item):
    if item.get_closest_marker("tensorflow"):
        import keras

        if keras.config.backend() != "tensorflow":
            pytest.skip("needs the TensorFlow backend")
