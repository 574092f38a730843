"""Learn to pronounce a language from 800 or 8,000 words, by `train` with no flags.

python examples/experiments/few_words.py sigmorphon_g2p work
"""

import argparse
import json
import os
from pathlib import Path

import _running
import numpy as np
from matplotlib.figure import Figure


def measure(data, run, split):
    corpus = {x: data / f"{run.name}_{x}.tsv.gz" for x in ("train", "dev", split)}
    seconds = run.with_suffix(".seconds")
    if not seconds.exists():
        began = os.times().children_user
        _running.command(
            "train", "--train", corpus["train"], "--valid", corpus["dev"], "--out", run
        )
        seconds.write_text(str(os.times().children_user - began))
    path = run / f"{split}.json"
    if not path.exists():
        path.write_bytes(_running.command("evaluate", run, "--test", corpus[split], "--json"))
    scores = json.loads(path.read_bytes())
    return 100 - scores["exact_match"], scores["token_error"], float(seconds.read_text()) / 60


def picture(names, ours, baselines):
    figure = Figure((6, 2.6), dpi=120, layout="constrained")
    axes, places = figure.subplots(), np.arange(len(names))
    axes.bar(places - 0.2, ours, 0.4, label="train")
    axes.bar(places + 0.2, baselines, 0.4, color="silver", label="the task's baseline, on test")
    axes.set(xticks=places, xticklabels=names, ylabel="word error, %")
    axes.legend(frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    _running.add_arguments(parser, "the files of SIGMORPHON 2021 task 1, as LANGUAGE_SPLIT.tsv.gz")
    parser.add_argument("--config", type=Path, default=Path(__file__).with_suffix(".yaml"))
    arguments = parser.parse_args()
    runs, work = _running.read_config(arguments.config, arguments.runs)["runs"], arguments.work
    split = "test" if arguments.test else "dev"
    work.mkdir(parents=True, exist_ok=True)
    figures = {x: [*measure(arguments.data, work / x, split), runs[x]["baseline"]] for x in runs}
    ours, *_, baselines = np.transpose(list(figures.values()))
    picture(list(figures), ours, baselines).savefig(work / "few_words.png")
    for words in sorted({x["words"] for x in runs.values()}):
        group = [figures[name] for name in runs if runs[name]["words"] == words]
        figures[f"Mean, {words:,} words"] = np.mean(group, axis=0)
    rows = [[name, *(f"{x:.1f}" for x in row)] for name, row in figures.items()]
    header = [
        "Language",
        "Word error",
        "Phone error",
        "Processor minutes",
        "Baseline's word error on test",
    ]
    _running.report(work, f"Few words: {split}, beam 5", _running.table(header, rows))


if __name__ == "__main__":
    main()
