"""Settings that all tests share. Keras is imported only if a collected test needs it."""

import collections
import gc
import os
import zlib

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


def pytest_addoption(parser):
    text = "run one in N of each test's parameter sets, and at least one"
    parser.addoption("--one-in", type=int, default=1, metavar="N", help=text)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Each test starts at another place, so that a case meets some of the checks."""
    tests, step = collections.defaultdict(list), config.getoption("one_in")
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    kept = {
        item
        for name, sets in tests.items()
        for item in sets[zlib.crc32(name.encode()) % min(step, len(sets)) :: step]
    }
    items[:] = [item for item in items if item in kept]


def pytest_configure(config):
    config.addinivalue_line("markers", "tensorflow: skipped on Keras's other backends")


def pytest_collection_finish():
    gc.freeze()  # each full collection would otherwise walk all of TensorFlow


def pytest_runtest_setup(item):
    if item.get_closest_marker("tensorflow"):
        import keras

        if keras.config.backend() != "tensorflow":
            pytest.skip("needs the TensorFlow backend")
