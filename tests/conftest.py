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


_SHARED_OUT = ("tests/layers/", "tests/models/", "tests/search/")


def pytest_addoption(parser):
    text = "of the layers, models and search, run one in N of each test's cases, and at least one"
    parser.addoption("--one-in", type=int, default=1, metavar="N", help=text)
    text = "run the cases that --one-in leaves, and one in N of the tests that have only one"
    parser.addoption("--others", action="store_true", help=text)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Each test starts at another place, so that a case meets some of the checks."""
    tests, step = collections.defaultdict(list), config.getoption("one_in")
    on_tensorflow = os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow"
    for item in items:
        whole = on_tensorflow and item.get_closest_marker("every_case")
        if item.nodeid.startswith(_SHARED_OUT) and not whole:
            tests[item.nodeid.partition("[")[0]].append(item)
    dropped = set()
    for name, cases in tests.items():
        turn = zlib.crc32(name.encode())
        share = set(cases[turn % min(step, len(cases)) :: step])
        if not config.getoption("others"):
            dropped |= set(cases) - share
        elif cases[1:] or turn % step:
            dropped |= share
    items[:] = [item for item in items if item not in dropped]


def pytest_itemcollected(item):
    if "trained_run" in getattr(item, "fixturenames", ()):  # so that CI trains it only once
        item.add_marker(pytest.mark.slow)


def pytest_configure(config):
    config.addinivalue_line("markers", "tensorflow: skipped on Keras's other backends")
    config.addinivalue_line("markers", "every_case: on TensorFlow, --one-in keeps all its cases")


def pytest_collection_finish():
    gc.freeze()  # each full collection would otherwise walk all of TensorFlow


def pytest_runtest_setup(item):
    if item.get_closest_marker("tensorflow"):
        import keras

        if keras.config.backend() != "tensorflow":
            pytest.skip("needs the TensorFlow backend")
