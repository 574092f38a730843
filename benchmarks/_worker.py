"""One system in a process of its own, which works only when it is asked to.

Requests and replies are lines of JSON. The peers' interpreter imports this module too, so it uses
the standard library alone.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

UNTIMED_UPDATES = 10
UNTIMED_SENTENCES = 10


def memory_bytes(pid, field):
    """`VmRSS` is the present size. `VmHWM` is the peak, which unlike `ru_maxrss` is its own."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024


def peak_megabytes(pid="self"):
    return memory_bytes(pid, "VmHWM") / 1e6


class Worker(contextlib.AbstractContextManager):
    """Runs `script`, which calls `work`. Its first reply says that it is warm, or has finished."""

    def __init__(self, python, script, environment, log, **job):
        self._log = log
        command = [python, Path(__file__).with_name(script), json.dumps(job, default=str)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with log.open("w") as errors:
            self._process = subprocess.Popen(
                command, env=os.environ | environment, stderr=errors, **pipes
            )

    def reply(self):
        if line := self._process.stdout.readline():
            return SimpleNamespace(**json.loads(line))
        sys.exit(f"{self._log.read_text()[-3000:]}\na worker has failed; its log is {self._log}")

    def ask(self, **request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self.reply()

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()


def work(train, load):
    """Do the job that the command line names, with a system's two functions.

    `train(job, updated)` calls `updated`, if given, with the real target tokens of each update.
    `load(job)` returns `translate(texts, batch_size)` and the model's number of weights.
    """
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a system prints goes to its log

    def exchange(**reply):
        print(json.dumps({**reply, "peak": peak_megabytes()}), file=replies, flush=True)
        return SimpleNamespace(**json.loads(sys.stdin.readline() or sys.exit()))

    if job.task == "train":
        began = time.perf_counter()
        train(job, None)
        exchange(seconds=time.perf_counter() - began)
    elif job.task == "time training":
        clock = _time_updates(exchange)
        next(clock)
        train(job, clock.send)
    else:
        _time_translations(exchange, *load(job))


def _time_updates(exchange):
    """Is sent each update's tokens, and holds up the training loop between two turns."""
    for _ in range(UNTIMED_UPDATES):
        yield
    turn = exchange()
    while True:
        began, tokens = time.perf_counter(), []
        while (seconds := time.perf_counter() - began) < turn.seconds:
            tokens.append((yield))
        turn = exchange(rate=sum(tokens) / seconds, tokens=sum(tokens), updates=len(tokens))


def _time_translations(exchange, translate, weights):
    for words in range(UNTIMED_SENTENCES):
        translate(["A dog runs" + " and runs" * words], 1)
    turn = exchange()
    while True:
        calls = [[text] for text in turn.texts] if turn.singly else [turn.texts]
        began, passes, seconds = time.perf_counter(), 0, 0
        while not passes or seconds < turn.seconds:  # whole passes, so all do the same work
            outputs = [output for texts in calls for output in translate(texts, turn.batch_size)]
            passes, seconds = passes + 1, time.perf_counter() - began
        turn = exchange(rate=passes * len(outputs) / seconds, outputs=outputs, weights=weights)
