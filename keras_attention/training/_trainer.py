"""The training loop: updates, validations and checkpoints, until the budget is spent."""

import contextlib
import itertools
import signal
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from keras_attention._core.tensors import Nest
from keras_attention.errors import KerasAttentionError
from keras_attention.models import Seq2Seq
from keras_attention.training._cluster import Cluster
from keras_attention.training._examples import Examples
from keras_attention.training._position import Position
from keras_attention.training._reporting import Reporter
from keras_attention.training._run_directory import RunDirectory
from keras_attention.training._settings import Settings
from keras_attention.training._updater import Updater
from keras_attention.training._validation import Validator

CHECKPOINT_SECONDS = 90.0


class Trainer:
    """Every machine runs this in step. Only the chief has a `reporter` and a `validator`."""

    def __init__(
        self,
        model: Seq2Seq,
        updater: Updater,
        position: Position,
        settings: Settings,
        cluster: Cluster,
        run: RunDirectory,
        reporter: Reporter | None,
        validator: Validator | None,
    ) -> None:
        self._model, self._updater, self._position = model, updater, position
        self._settings, self._cluster, self._run = settings, cluster, run
        self._reporter, self._validator = reporter, validator

    def run(self, examples: Examples) -> None:
        position, settings = self._position, self._settings
        batches = self._batches(examples)
        origin, saved_at = time.monotonic() - position.seconds, position.seconds
        with _deferred_signals() as interrupted:
            while not self._is_over():
                rate, began = position.learning_rate(settings), time.monotonic()
                outcome = self._updater.update(next(batches), rate)
                position.updates += 1
                if outcome.diverged:
                    self._give_up()
                # Machines must act alike, so they go by the chief's clock.
                own = [(time.monotonic() - origin) * self._cluster.is_chief, interrupted.is_set()]
                position.seconds, stopping = self._cluster.total(np.array(own, float)).tolist()
                if self._reporter:
                    done = position.share_done(settings)
                    self._reporter.updated(position, done, outcome, rate, time.monotonic() - began)
                since = position.updates % (
                    position.updates_per_epoch * (settings.valid_epochs or 1)
                )
                if since % settings.valid_every == 0 or self._is_over():
                    self._validate()
                elif not stopping and position.seconds - saved_at < CHECKPOINT_SECONDS:
                    continue
                self._cluster.from_chief(self._save)
                saved_at = position.seconds
                if stopping:
                    self._say("stopped at a checkpoint; the same command resumes")
                    raise KeyboardInterrupt
        if position.share_done(settings) < 1:
            self._say(f"stopping early: no gain in {settings.patience} validations")

    def _is_over(self) -> bool:
        tired = 0 < self._settings.patience <= self._position.validations_without_gain
        return tired or self._position.share_done(self._settings) >= 1

    def _batches(self, examples: Examples) -> Iterator[list[Nest]]:
        """The batches of each update, from the run's position on."""
        settings = self._settings
        first, done = divmod(self._position.updates, self._position.updates_per_epoch)
        assert settings.batch_tokens
        for epoch in itertools.count(first):
            plan = examples.plan(settings.batch_tokens, settings.seed, epoch)
            batches = iter(examples.dataset(plan[done * settings.accumulate :]))
            while group := list(itertools.islice(batches, settings.accumulate)):
                yield group
            done = 0

    def _validate(self) -> None:
        def on_chief() -> bytes:
            assert self._validator
            if not self._validator.validate(self._model.get_weights(), self._position):
                self._give_up()
            return str(self._position.validations_without_gain).encode()

        self._position.validations_without_gain = int(self._cluster.from_chief(on_chief))

    def _save(self) -> bytes:
        self._run.write_checkpoint(self._position, self._updater.get_state())
        return b""

    def _give_up(self) -> NoReturn:
        raise KerasAttentionError(
            f"The loss is not a finite number at update {self._position.updates:,}, so training "
            f"stopped. The last good checkpoint and model, if any, stay in {self._run.path}. Try "
            "a lower --learning-rate with another --out."
        )

    def _say(self, message: str) -> None:
        if self._reporter:
            self._reporter.say(message)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[threading.Event]:
    """Let Ctrl-C and SIGTERM wait for a checkpoint. A second one acts at once."""
    received = threading.Event()

    def note(*_: object) -> None:
        if received.is_set():
            raise KeyboardInterrupt
        received.set()

    in_main_thread = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM) if in_main_thread else ():
            stack.callback(signal.signal, number, signal.signal(number, note))
        yield received
