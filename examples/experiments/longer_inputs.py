"""Train on 5 to 20 symbols, and then translate 200.

python examples/experiments/longer_inputs.py work
"""

import argparse
import functools
import itertools
from pathlib import Path

import _fitting
import _running
import keras
import numpy as np

from keras_attention import models

SYMBOLS, TRAINED, SCORED, SEQUENCES = 20, (5, 20), (20, 200), 200
TASKS = {
    "copy": lambda symbols: symbols,
    "stretch": lambda symbols: np.repeat(symbols, 2 + symbols % 2),  # an odd one three times
}


def pairs(task, lengths, generator):
    rows = [_fitting.FIRST_SYMBOL + generator.integers(SYMBOLS, size=x) for x in lengths]
    return [[*row, _fitting.END] for row in rows], list(map(TASKS[task], rows))


def measure(path, task, settings, seed, split):
    def build():
        keras.utils.set_random_seed(seed)
        size, names = _fitting.FIRST_SYMBOL + SYMBOLS, ("units", "score", "window", "dropout")
        return models.luong(size, size, **{name: settings[name] for name in names})

    def fit(model):
        generator, size = np.random.default_rng(seed), settings["batch_size"]
        lengths = generator.integers(*TRAINED, size * settings["updates"], endpoint=True)
        sources, targets = pairs(task, lengths, generator)
        target, labels = _fitting.teacher_forcing(targets)
        if settings["adam"]:
            model.compile(
                keras.optimizers.Adam(settings["adam"]), "sparse_categorical_crossentropy"
            )
        model.fit([_fitting.pad(sources), target], labels, size, verbose=2)

    model, exact = _fitting.trained(path, build, fit), {}
    for length in SCORED:
        generator = np.random.default_rng([length, split == "test"])
        found, alignment = _fitting.decode(model, *pairs(task, [length] * SEQUENCES, generator))
        exact[length] = found["exact"]
    return {"exact": exact, "error": found["error"], "alignment": alignment}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    _running.add_arguments(parser)
    parser.add_argument("--config", type=Path, default=Path(__file__).with_suffix(".yaml"))
    arguments = parser.parse_args()
    config, work = _running.read_config(arguments.config, arguments.runs), arguments.work
    split, rows, pictured = "test" if arguments.test else "valid", [], {}
    for task, (name, settings) in itertools.product(config["tasks"], config["runs"].items()):
        results = []
        for seed in settings["seeds"]:
            stem = f"{task}-{name}-{seed}"
            run = functools.partial(measure, work / f"{stem}.keras", task, settings, seed, split)
            results.append(_fitting.kept(work / f"{stem}.{split}.json", run))
        columns = [[x["exact"][str(length)] for x in results] for length in SCORED]
        columns.append([x["error"] for x in results])
        rows.append([f"{task}, {name}", *(", ".join(f"{x:.1%}" for x in y) for y in columns)])
        pictured[name] = results[0]["alignment"]
    _fitting.alignments(pictured, "source", "output").savefig(work / "longer_inputs.png")
    header = ["By seed", *(f"Exact at {x}" for x in SCORED), f"Token error at {SCORED[-1]}"]
    _running.report(work, f"Longer inputs: {split} sequences", _running.table(header, rows))


if __name__ == "__main__":
    main()
