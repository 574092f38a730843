"""Settings that all tests share. Keras is imported only if a collected test needs it."""

import hypothesis
import pytest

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


def pytest_runtest_setup(item):
    if item.get_closest_marker("tensorflow"):
        import keras

        if keras.config.backend() != "tensorflow":
            pytest.skip("needs the TensorFlow backend")
