"""Two devices, or two machines on loopback, do what one does."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf

from tests.support.commands import succeed
from tests.support.shared import ROOT
from tests.training import tiny
from tests.training.one_update import state_after_updates

PATIENCE = 300  # seconds after which a test counts as hung


@contextlib.contextmanager
def two_workers(command_of):
    with socket.socket() as first, socket.socket() as second:
        for unused in (first, second):
            unused.bind(("127.0.0.1", 0))
        addresses = [f"127.0.0.1:{x.getsockname()[1]}" for x in (first, second)]
    with contextlib.ExitStack() as stack:
        workers = []
        for index in range(2):
            config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
            process = subprocess.Popen(
                [sys.executable, "-m", *map(str, command_of(index))],
                env={**os.environ, "TF_CONFIG": json.dumps(config)},
                cwd=ROOT,
            )
            workers.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield workers


@pytest.fixture(scope="module")
def alone():
    return state_after_updates(tf.distribute.get_strategy())


@pytest.mark.slow
def test_two_devices_make_the_update_of_one(tmp_path, alone):
    command = [sys.executable, "-m", "tests.training.one_update", tmp_path / "state.npy", "2"]
    subprocess.run(command, cwd=ROOT, check=True, timeout=PATIENCE)
    np.testing.assert_allclose(np.load(tmp_path / "state.npy"), alone, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
def test_two_workers_make_the_update_of_one(tmp_path, alone):
    with two_workers(lambda n: ["tests.training.one_update", tmp_path / f"{n}.npy", 1]) as workers:
        assert [worker.wait(PATIENCE) for worker in workers] == [0, 0]
    for index in range(2):
        np.testing.assert_allclose(np.load(tmp_path / f"{index}.npy"), alone, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
def test_two_workers_resume_after_one_is_killed(tmp_path):
    flags = ("--epochs", 6, "--dropout", 0, "--learning-rate", 0.005)
    succeed(*tiny.command(tmp_path, *flags, out="alone"))
    commands = [
        ["keras_attention", *tiny.command(tmp_path, *flags, out=f"disk{n}")] for n in (0, 1)
    ]
    with two_workers(commands.__getitem__) as (chief, other):
        while not (tmp_path / "disk0" / "state" / "checkpoint.npz").exists():
            assert chief.poll() is None
            time.sleep(0.01)
        other.kill()
        assert chief.wait(PATIENCE) != 0
    with two_workers(commands.__getitem__) as workers:
        assert [worker.wait(PATIENCE) for worker in workers] == [0, 0]
    assert not (tmp_path / "disk1").exists()
    resumed, expected = tiny.weights(tmp_path / "disk0"), tiny.weights(tmp_path / "alone")
    np.testing.assert_allclose(resumed, expected, atol=1e-3)
