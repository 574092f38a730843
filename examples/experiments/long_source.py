"""Learn to copy 2,000 symbols, by way of shorter sources, and count the processor's time.

python examples/experiments/long_source.py work
"""

import argparse
import functools
import time
from pathlib import Path

import _fitting
import _running
import keras
import numpy as np
from longer_inputs import SYMBOLS, pairs
from matplotlib.figure import Figure

from keras_attention import models

GOAL, SEQUENCES = 0.95, 8


def measure(settings, split):
    """Each stage goes on until the goal is met at its length, under greedy search."""
    keras.utils.set_random_seed(settings["seed"])
    generator, size = np.random.default_rng(settings["seed"]), _fitting.FIRST_SYMBOL + SYMBOLS
    model = models.luong(size, size, **{x: settings[x] for x in ("units", "window", "dropout")})
    _fitting.compile_for(model, settings["rate"])

    def right(length, split):
        held_out = np.random.default_rng([length, split == "test"])
        found, _ = _fitting.decode(model, *pairs("copy", [length] * SEQUENCES, held_out))
        return max(1 - found["error"], 0)

    curve, spent = [], 0
    for stage in settings["stages"]:
        length, rows, met = stage["length"], stage["batch_size"], False
        while not met and spent < settings["minutes"]:
            lengths = generator.integers(length // 4, length, rows * stage["check_every"])
            lengths[::rows] = length
            sources, targets = pairs("copy", lengths, generator)
            target, labels = _fitting.teacher_forcing(targets)
            began = time.process_time()
            model.fit([_fitting.pad(sources), target], labels, rows, shuffle=False, verbose=0)
            spent += (time.process_time() - began) / 60
            curve.append([spent, length, right(length, "valid")])
            met = curve[-1][-1] >= GOAL
            print("{:.1f} minutes: at {:,} symbols, {:.1%} right".format(*curve[-1]), flush=True)
    return {"curve": curve, "right": right(length, split)}


def picture(results):
    figure = Figure((3.2 * len(results), 2.6), dpi=120, layout="constrained")
    panels = figure.subplots(1, len(results), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (name, result) in zip(panels, results.items(), strict=True):
        minutes, lengths, right = np.transpose(result["curve"])
        for length in np.unique(lengths):
            here = lengths == length
            axes.plot(minutes[here], 100 * right[here], ".-", label=f"{length:,.0f} symbols")
        axes.set(title=name, xlabel="processor minutes")
        axes.legend(frameon=False)
    panels[0].set_ylabel("right, %")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    _running.add_arguments(parser)
    parser.add_argument("--config", type=Path, default=Path(__file__).with_suffix(".yaml"))
    arguments = parser.parse_args()
    runs, work = _running.read_config(arguments.config, arguments.runs)["runs"], arguments.work
    split = "test" if arguments.test else "valid"
    results = {
        name: _fitting.kept(work / f"{name}.{split}.json", functools.partial(measure, x, split))
        for name, x in runs.items()
    }
    picture(results).savefig(work / "long_source.png")
    rows = [
        [name, f"{x['curve'][-1][0]:.1f}", f"{x['curve'][-1][1]:,}", f"{x['right']:.1%}"]
        for name, x in results.items()
    ]
    header = ["Window", "Processor minutes", "Length reached", "Right at the full length"]
    _running.report(work, f"A long source: {split} sequences", _running.table(header, rows))


if __name__ == "__main__":
    main()
