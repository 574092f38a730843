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

_LEFT_OUT = pytest.StashKey[int]()


def pytest_addoption(parser):
    text = "for another backend or Keras: run one in N of each test's cases, and at least one"
    parser.addoption("--one-in", type=int, default=1, metavar="N", help=text)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Each test starts at another place, so that a case meets some of the checks."""
    tests, step = collections.defaultdict(list), config.getoption("one_in")
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    kept = set()
    for name, cases in tests.items():
        kept.update(cases[zlib.crc32(name.encode()) % min(step, len(cases)) :: step])
    if left_out := [item for item in items if item not in kept]:
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item in kept]
        getattr(config, "workeroutput", {})["left_out"] = len(left_out)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """pytest-xdist does not count what its workers deselect."""
    node.config.stash[_LEFT_OUT] = getattr(node, "workeroutput", {}).get("left_out", 0)


def pytest_terminal_summary(terminalreporter, config):
    if count := config.stash.get(_LEFT_OUT, 0):
        terminalreporter.write_line(f"{count} cases deselected by --one-in")


def pytest_itemcollected(item):
    if "trained_run" in getattr(item, "fixturenames", ()):  # so that CI trains it only once
        item.add_marker(pytest.mark.slow)


def pytest_configure(config):
    config.addinivalue_line("markers", "tensorflow: skipped on Keras's other backends")


def pytest_collection_finish():
    gc.freeze()  # each full collection would otherwise walk all of TensorFlow


def pytest_runtest_setup(item):
    if item.get_closest_marker("tensorflow"):
        import keras

        if keras.config.backend() != "tensorflow":
            pytest.skip("needs the TensorFlow backend")
