"""Taking figures in turns, and printing them."""

import operator
import statistics

_MEETS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


def in_turns(measurements, rounds):
    """What each function returns in each round. No function always runs first."""
    names, results = list(measurements), {name: [] for name in measurements}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(measurements[name]())
    return results


def spread(values, digits=0):
    """The cells "median" and "range"."""
    low, middle, high = (f"{f(values):,.{digits}f}" for f in (min, statistics.median, max))
    return middle, f"{low} to {high}" if len(values) > 1 else ""


def print_table(header, rows):
    print("\n| " + " | ".join(header) + " |\n|---|" + "--:|" * (len(header) - 1))
    for row in rows:
        cells = [*map(str, row), *[""] * (len(header) - len(row))]
        print("| " + " | ".join(cells) + " |", flush=True)


class Targets:
    def __init__(self):
        self._rows, self._missed = [], False

    def add(self, name, values, bound=None, target=None, digits=2):
        """The median of `values` should be `bound` `target`, as in "at least" 2."""
        row = [name, *spread(values, digits)]
        if bound:
            met = _MEETS[bound](statistics.median(values), target)
            row += [f"{bound} {target:,}", "yes" if met else "**no**"]
            self._missed |= not met
        self._rows.append(row)

    def add_ratio(self, name, above, below, bound=None, target=None):
        """Round by round, because a machine's speed drifts."""
        self.add(name, [a / b for a, b in zip(above, below, strict=True)], bound, target)

    def report(self):
        """Print them, and return the exit status."""
        if self._rows:
            print_table(["result", "median", "range", "target", "met"], self._rows)
        return int(self._missed)
