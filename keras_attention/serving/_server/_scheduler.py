"""The queue between callers and models, which joins requests into batches if asked to."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from grpc import StatusCode

from keras_attention._core import machine
from keras_attention.serving._deadlines import seconds_until
from keras_attention.serving._errors import (
    DeadlineExceededError,
    InvalidRequestError,
    ServingError,
    UnavailableError,
)
from keras_attention.serving._server._config import Batching
from keras_attention.serving._server._metrics import Metrics
from keras_attention.serving._server._saved_model import SavedModel
from keras_attention.serving._tensor_proto import Arrays

_UNBATCHED_RUNS = min(4 * machine.CORES, 64)


class Caller(NamedTuple):
    deadline: float = math.inf  # by `time.monotonic`
    connected: Callable[[], bool] = lambda: True


class Target(NamedTuple):
    """What to compute. Only requests with the same target share a batch."""

    model: SavedModel
    signature: str
    outputs: tuple[str, ...] = ()


@dataclass(eq=False)
class _Job:
    target: Target
    inputs: Arrays
    caller: Caller
    rows: int = 0  # counted only when batching
    arrived: float = field(default_factory=time.monotonic)
    result: Future[Arrays] = field(default_factory=Future)

    def kind(self) -> Hashable:
        """Rows of unlike shapes are kept apart, because padding could change an answer."""
        return self.target, frozenset((name, x.shape[1:]) for name, x in self.inputs.items())


class Scheduler:
    """Runs requests, oldest first, from entering until leaving.

    Batches run on the scheduler's own threads. Without batching a request runs on its caller's,
    which saves waking two threads.
    """

    def __init__(self, batching: Batching | None, metrics: Metrics) -> None:
        self._batching, self._metrics = batching, metrics
        self._queue: dict[_Job, Hashable] = {}  # each job's kind, in order of arrival
        self._changed = threading.Condition()
        self._closing = False
        self._unbatched_places = threading.Semaphore(_UNBATCHED_RUNS)
        self._threads = [
            threading.Thread(target=self._work, args=[batching], name="serve-run", daemon=True)
            for _ in range(batching.num_batch_threads if batching else 0)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._changed:
            self._closing = True
            for job in self._queue:
                job.result.set_exception(stopping())
            self._queue.clear()
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def run(self, target: Target, inputs: Arrays, caller: Caller) -> Arrays:
        """Wait for one request's outputs. Every fault is that request's own."""
        job = _Job(target, inputs, caller)
        if self._batching:
            self._enqueue(job, self._batching)
        else:
            self._run_alone(job)
        try:
            return job.result.result(seconds_until(caller.deadline))
        except TimeoutError:
            with self._changed:
                self._queue.pop(job, None)
            raise _expired() from None

    def _run_alone(self, job: _Job) -> None:
        if not self._unbatched_places.acquire(timeout=seconds_until(job.caller.deadline)):
            raise _expired()
        try:
            if self._closing:
                raise stopping()
            self._settle([job])
        finally:
            self._unbatched_places.release()

    def _enqueue(self, job: _Job, batching: Batching) -> None:
        with self._changed:
            if self._closing:
                raise stopping()
            job.rows = _count_rows(job.inputs, batching.max_batch_size)
            waiting = sum(other.rows for other in self._queue if other.target == job.target)
            if waiting + job.rows > batching.max_batch_size * batching.max_enqueued_batches:
                raise UnavailableError("the batching queue is full")
            self._queue[job] = job.kind()
            self._changed.notify()

    def _work(self, batching: Batching) -> None:
        while not self._closing:
            self._settle(self._take(batching))

    def _take(self, batching: Batching) -> list[_Job]:
        """The next jobs to run together; none once the scheduler closes."""
        with self._changed:
            while not self._closing:
                jobs, due = self._first_due(batching)
                if due <= time.monotonic():
                    for job in jobs:
                        del self._queue[job]
                        waited = time.monotonic() - job.arrived
                        self._metrics.latency("batching_session:queuing_latency", waited)
                    if self._queue:
                        self._changed.notify()
                    return jobs
                self._changed.wait(seconds_until(due))
            return []

    def _first_due(self, batching: Batching) -> tuple[list[_Job], float]:
        """The oldest batch that is ready, or else the one that will be next, and when."""
        if not self._queue:
            return [], math.inf
        kinds: dict[Hashable, list[_Job]] = {}
        for job, kind in self._queue.items():
            kinds.setdefault(kind, []).append(job)
        now, batches = time.monotonic(), []
        for jobs in kinds.values():
            totals = np.cumsum([job.rows for job in jobs])
            due = jobs[0].arrived + batching.batch_timeout_micros / 1e6
            full = totals[-1] >= batching.max_batch_size
            fitting = np.count_nonzero(totals <= batching.max_batch_size)
            batches.append((jobs[:fitting], now if full else max(due, now)))
        return min(batches, key=lambda batch: batch[1])

    def _settle(self, jobs: Sequence[_Job]) -> None:
        """Give each job its outcome. A failed batch is halved until the culprit is alone."""
        jobs = [job for job in jobs if _still_wanted(job)]
        if not jobs:
            return
        try:
            results = self._compute(jobs)
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].result.set_exception(error)
                return
        else:
            for job, result in zip(jobs, results, strict=True):
                job.result.set_result(result)
            return
        self._settle(jobs[: len(jobs) // 2])
        self._settle(jobs[len(jobs) // 2 :])

    def _compute(self, jobs: Sequence[_Job]) -> list[Arrays]:
        model, signature, outputs = jobs[0].target
        # The earliest deadline, or a request that never ends would outlive its own.
        timeout = seconds_until(min(job.caller.deadline for job in jobs))
        if not self._batching:
            return [model.run(jobs[0].inputs, signature, outputs=outputs, timeout=timeout)]
        rows = sum(job.rows for job in jobs)
        allowed = self._batching.allowed_batch_sizes if rows else ()
        size = next((size for size in allowed if size >= rows), rows)
        self._metrics.count("batching_session:wrapped_run_count")
        self._metrics.size("batching_session:input_batch_size", rows)
        self._metrics.size("batching_session:processed_batch_size", size)
        self._metrics.size("batching_session:padding_size", size - rows)
        results = model.run(_join(jobs, size - rows), signature, outputs=outputs, timeout=timeout)
        return _split(results, jobs, size)


def _expired() -> ServingError:
    return DeadlineExceededError("the deadline passed before the request was answered")


def stopping() -> ServingError:
    return UnavailableError("the server is stopping")


def _still_wanted(job: _Job) -> bool:
    """Whether anyone awaits the job. If not, it is failed."""
    if job.caller.deadline <= time.monotonic():
        job.result.set_exception(_expired())
    elif not job.caller.connected():
        job.result.set_exception(ServingError("the caller hung up", StatusCode.CANCELLED))
    return not job.result.done()


def _count_rows(inputs: Arrays, most: int) -> int:
    counts = {array.shape[:1] for array in inputs.values()}
    if len(counts) != 1 or counts == {()}:
        raise InvalidRequestError(
            "with batching on, a request needs inputs, none a scalar, all equal in dimension 0"
        )
    ((rows,),) = counts
    if rows > most:
        raise InvalidRequestError(f"the request has {rows} rows, but max_batch_size is {most}")
    return rows


def _join(jobs: Sequence[_Job], padding: int) -> Arrays:
    """Every job's rows, and then `padding` copies of the first."""
    joined = {name: np.concatenate([job.inputs[name] for job in jobs]) for name in jobs[0].inputs}
    return {name: np.concatenate([x, *[x[:1]] * padding]) for name, x in joined.items()}


def _split(outputs: Arrays, jobs: Sequence[_Job], size: int) -> list[Arrays]:
    for name, array in outputs.items():
        if array.shape[:1] != (size,):
            raise ServingError(
                f"with batching on, output {name!r} needs one row for each input row",
                StatusCode.FAILED_PRECONDITION,
            )
    ends = np.cumsum([job.rows for job in jobs])
    return [
        {name: array[end - job.rows : end] for name, array in outputs.items()}
        for job, end in zip(jobs, ends, strict=True)
    ]
