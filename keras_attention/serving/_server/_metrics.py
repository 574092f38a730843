"""TF Serving's metrics, in Prometheus's text format.

`prometheus_client` would append `_total` to each counter, which dashboards made for TF Serving
do not expect.
"""

import bisect
import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence

_PREFIX = ":tensorflow:serving:"
_MICROSECONDS = (*(10 * 1.8**power for power in range(33)), math.inf)
_ROWS = (0, *(2**power for power in range(14)), math.inf)
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_Labels = tuple[tuple[str, str], ...]


class _Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds, self._counts, self._sum = bounds, [0] * len(bounds), 0.0

    def add(self, value: float) -> None:
        self._counts[bisect.bisect_left(self._bounds, value)] += 1
        self._sum += value

    def lines(self, name: str, labels: _Labels) -> Iterator[str]:
        for bound, count in zip(self._bounds, itertools.accumulate(self._counts), strict=True):
            edge = "+Inf" if bound == math.inf else f"{bound:g}"
            yield _line(f"{name}_bucket", (*labels, ("le", edge)), count)
        yield _line(f"{name}_sum", labels, self._sum)
        yield _line(f"{name}_count", labels, sum(self._counts))


class Metrics:
    """Counters and histograms, each of which appears when first used, by any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counters: dict[str, dict[_Labels, int]] = defaultdict(lambda: defaultdict(int))
        self._histograms: dict[str, dict[_Labels, _Histogram]] = defaultdict(dict)

    def count(self, name: str, amount: int = 1, **labels: str) -> None:
        with self._lock:
            self._counters[name][tuple(labels.items())] += amount

    def latency(self, name: str, seconds: float, **labels: str) -> None:
        self._observe(name, tuple(labels.items()), seconds * 1e6, _MICROSECONDS)

    def size(self, name: str, rows: int) -> None:
        self._observe(name, (), rows, _ROWS)

    def _observe(self, name: str, labels: _Labels, value: float, bounds: Sequence[float]) -> None:
        with self._lock:
            self._histograms[name].setdefault(labels, _Histogram(bounds)).add(value)

    def text(self) -> str:
        lines = []
        with self._lock:
            for name, counters in self._counters.items():
                lines.append(f"# TYPE {_PREFIX}{name} counter\n")
                lines += [_line(name, labels, count) for labels, count in counters.items()]
            for name, histograms in self._histograms.items():
                lines.append(f"# TYPE {_PREFIX}{name} histogram\n")
                for labels, histogram in histograms.items():
                    lines += histogram.lines(name, labels)
        return "".join(lines)


def _line(name: str, labels: _Labels, value: float) -> str:
    pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels)
    return f"{_PREFIX}{name}{{{pairs}}} {value}\n"
