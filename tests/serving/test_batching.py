"""The queue and its batches. A batch here waits until it is full, so no test depends on timing."""

import contextlib
import math
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from keras_attention.serving._server._config import Batching
from keras_attention.serving._server._jobs import Caller, Target
from keras_attention.serving._server._metrics import Metrics
from keras_attention.serving._server._saved_model import SavedModel
from keras_attention.serving._server._scheduler import Scheduler

UNTIL_FULL = 10**10


@pytest.fixture(scope="module")
def model(base):
    with contextlib.closing(SavedModel(base / "1", stoppable=True)) as model:
        yield model


@pytest.fixture
def runs(model, monkeypatch):
    """The input of each run of the model."""
    runs, original = [], model.run

    def watched(inputs, *arguments, **options):
        runs.extend(array.tolist() for array in inputs.values())
        return original(inputs, *arguments, **options)

    monkeypatch.setattr(model, "run", watched)
    return runs


def queued(scheduler):
    return {job for jobs in scheduler._queues.values() for job in list(jobs)}


@contextlib.contextmanager
def queue(model, size, micros=UNTIL_FULL, **settings):
    """A function that queues one request, and returns the future of its one output."""
    scheduler = Scheduler(Batching(size, micros, num_batch_threads=2, **settings), Metrics())

    def run(values, signature, output, caller):
        inputs = {"text": np.array(values, object)} if signature == "parse" else {"x": values}
        target = Target(model, signature, (output,))
        return scheduler.run(target, inputs, caller or Caller())[output].tolist()

    def submit(values, signature="serving_default", output="y", caller=None):
        values = values if signature == "parse" else np.array(values, "float32")
        before = queued(scheduler)
        future = pool.submit(run, values, signature, output, caller)
        while not future.done() and queued(scheduler) <= before:
            time.sleep(0.001)
        return future

    with ThreadPoolExecutor(8) as pool, scheduler:
        yield submit


def outcome(future):
    return future.exception(120).code.name if future.exception(120) else future.result()


def test_requests_share_a_run_and_get_their_own_rows(model, runs):
    with queue(model, 4) as submit:
        futures = [submit(x) for x in ([1], [], [2, 3], [4, 5], [6, 7])]
        assert list(map(outcome, futures)) == [[2], [], [4, 6], [8, 10], [12, 14]]
    assert sorted(runs) == [[1, 2, 3], [4, 5, 6, 7]]


def test_a_lone_request_runs_after_the_timeout_padded_to_an_allowed_size(model, runs):
    with queue(model, 8, micros=1000, allowed_batch_sizes=(2, 5, 8)) as submit:
        assert outcome(submit([1, 2, 3])) == [2, 4, 6]
    assert runs == [[1, 2, 3, 1, 1]]


def test_unlike_shapes_and_signatures_are_kept_apart(model, runs):
    with queue(model, 2) as submit:
        futures = [submit([[1]]), submit([[2, 3]]), submit([[-9]], "spin")]
        futures += [submit([[4]]), submit([[5, 6]])]
        assert outcome(futures[3]) == [[8]]
        assert outcome(futures[4]) == [[10, 12]]
    assert list(map(outcome, futures[:3])) == [[[2]], [[4, 6]], "UNAVAILABLE"]
    assert sorted(runs) == [[[1], [4]], [[2, 3], [5, 6]]]


def test_a_bad_request_fails_alone(model, runs):
    texts = [b"1", b"private", b"3", b"4", b"secret"]
    with queue(model, 5) as submit:
        futures = [submit([text], "parse", "number") for text in texts]
        assert list(map(outcome, futures)) == [
            [1],
            "INVALID_ARGUMENT",
            [3],
            [4],
            "INVALID_ARGUMENT",
        ]
    assert runs[0] == texts
    assert "private" not in str(futures[4].exception())


def test_an_endless_request_does_not_hold_its_batch_past_its_deadline(model):
    caller = SimpleNamespace(deadline=math.inf, connected=lambda: True)
    with queue(model, 2) as submit:
        endless = submit([1], "spin", caller=caller)
        caller.deadline = time.monotonic() + 0.2
        assert outcome(submit([-9], "spin")) == [-9]
        assert outcome(endless) == "DEADLINE_EXCEEDED"


def test_expired_and_abandoned_requests_are_never_run(model, runs):
    with queue(model, 2) as submit:
        expired = submit([1, 1], caller=Caller(deadline=time.monotonic()))
        abandoned = submit([2], caller=Caller(connected=lambda: False))
        assert list(map(outcome, [expired, abandoned])) == ["DEADLINE_EXCEEDED", "CANCELLED"]
        assert outcome(submit([3, 4])) == [6, 8]
    assert runs == [[3, 4]]


def test_a_full_queue_refuses_at_once(model):
    with queue(model, 3, max_enqueued_batches=1) as submit:
        waiting = submit([1, 2])
        assert outcome(submit([3, 4])) == "UNAVAILABLE"
        assert [outcome(submit([5])), outcome(waiting)] == [[10], [2, 4]]


@pytest.mark.parametrize(
    ("values", "output", "code"),
    [
        (1, "y", "INVALID_ARGUMENT"),
        ([1, 2, 3], "y", "INVALID_ARGUMENT"),
        ([1, 2], "total", "FAILED_PRECONDITION"),
    ],
    ids=["scalar input", "too many rows", "scalar output"],
)
def test_what_tf_serving_cannot_batch_is_refused_alike(model, values, output, code):
    with queue(model, 2) as submit:
        assert outcome(submit(values, output=output)) == code
