"""Deadlines, as moments of `time.monotonic`. Infinity is none."""

import math
import time

_FOR_EVER = 1e9  # seconds; gRPC takes more for a time long past, and reports no deadline as more


def deadline_in(seconds: float | None) -> float:
    return math.inf if seconds is None or seconds > _FOR_EVER else time.monotonic() + seconds


def seconds_until(deadline: float) -> float | None:
    return None if deadline == math.inf else max(deadline - time.monotonic(), 0)
