"""Replacing a channel whose connection may have died without a word.

gRPC would go on sending into it. Its remedy is to ping often, but servers hang up on a client that
pings more than once in five minutes.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from keras_attention.serving._client._channel import CONNECT_SECONDS, Channel


@dataclass(eq=False)
class _Opened:
    channel: Channel
    since: float = field(default_factory=time.monotonic)
    users: int = 0
    answers: int = 0


class Loan(NamedTuple):
    opened: _Opened
    answers_before: int

    @property
    def channel(self) -> Channel:
        return self.opened.channel


class Channels:
    """The channel for new calls, and former ones on which calls are still under way."""

    def __init__(self, open_channel: Callable[[], Channel]) -> None:
        self._open, self._lock = open_channel, threading.Lock()
        self._all = [_Opened(open_channel())]  # the last is for new calls

    def borrow(self) -> Loan:
        with self._lock:
            self._all[-1].users += 1
            return Loan(self._all[-1], self._all[-1].answers)

    def give_back(self, loan: Loan, *, answered: bool, in_vain: bool) -> list[Channel]:
        """Returns the channels to close. `in_vain` says that the caller tired of waiting."""
        opened = loan.opened
        with self._lock:
            opened.users -= 1
            opened.answers += answered
            silent = in_vain and opened.answers == loan.answers_before
            # Or calls that are shorter than a handshake would never let one finish.
            connecting = not opened.answers and time.monotonic() - opened.since < CONNECT_SECONDS
            if silent and not connecting and opened is self._all[-1]:
                self._all.append(_Opened(self._open()))
            if opened.users or opened is self._all[-1]:
                return []
            self._all.remove(opened)
            return [opened.channel]

    def every(self) -> list[Channel]:
        with self._lock:
            return [opened.channel for opened in self._all]
