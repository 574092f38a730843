"""Accounting for the pairs that are left out, so that none goes silently."""

import collections
import logging

_log = logging.getLogger(__name__)
_LINES_SHOWN = 5


class Skips:
    """Counts by reason, with the first line numbers. A reason reads "skipped 3 pairs REASON"."""

    def __init__(self, corpus_name: str, verb: str = "skipped") -> None:
        self._corpus_name, self._verb = corpus_name, verb
        self._counts: collections.Counter[str] = collections.Counter()
        self._first_lines: dict[str, list[int]] = collections.defaultdict(list)

    def add(self, reason: str, line: int) -> None:
        self._counts[reason] += 1
        if self._counts[reason] <= _LINES_SHOWN:
            self._first_lines[reason].append(line)

    def add_if_blank(self, source: str, target: str, line: int) -> bool:
        """Count a pair that has a blank side, and say whether it has."""
        if blank := not (source.strip() and target.strip()):
            self.add("with a blank side", line)
        return blank

    def report(self) -> None:
        for reason, count in self._counts.items():
            plural = "s" * (count > 1)
            lines = ", ".join(map(str, self._first_lines[reason])) + ", …" * (count > _LINES_SHOWN)
            _log.warning(
                f"{self._corpus_name}: {self._verb} {count:,} pair{plural} {reason} "
                f"(line{plural} {lines})"
            )
