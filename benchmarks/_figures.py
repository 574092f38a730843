"""Taking figures in turns, and printing them."""

import statistics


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


class Summary:
    """The figures that a benchmark prints last."""

    def __init__(self):
        self._rows = []

    def add(self, name, values, digits=2):
        self._rows.append([name, *spread(values, digits)])

    def add_ratio(self, name, above, below):
        """Round by round, because a machine's speed drifts."""
        self.add(name, [a / b for a, b in zip(above, below, strict=True)])

    def print(self):
        if self._rows:
            print_table(["result", "median", "range"], self._rows)
