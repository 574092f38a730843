"""Align English and French words from attention, beside eflomal if it is installed.

python examples/experiments/alignment.py hansards/tok work
"""

import argparse
import dataclasses
import importlib.util
import re
from pathlib import Path

import _running
import numpy as np
from matplotlib.figure import Figure

from keras_attention.evaluation import score_links

CONFIG = Path(__file__).with_suffix(".yaml")
DIRECTIONS = {"en-fr": slice(None), "fr-en": slice(None, None, -1)}
PICTURED_WORDS = 14


def read_links(lines, mark="-"):
    pattern = rf"(\d+){re.escape(mark)}(\d+)"
    return [{(int(i), int(j)) for i, j in re.findall(pattern, line)} for line in lines]


def swapped(links):
    return [{link[::-1] for link in sentence} for sentence in links]


def heaviest(alignment):
    rows = enumerate(alignment.word_weights())
    return {(row.argmax(), word) for word, row in rows if row.any()}


def as_read(alignment):
    """With the weights of the step that reads each token, which follows the one that writes it."""
    return dataclasses.replace(alignment, weights=np.roll(alignment.weights, -1, axis=0))


def diagonal(source, target):
    """Each target word with the source word at the same share of its sentence."""
    sources, targets = len(source.split()), len(target.split())
    return {(int((word + 0.5) * sources / targets), word) for word in range(targets)}


def with_intersection(ours, theirs):
    return ours, theirs, list(map(set.intersection, ours, theirs))


def attention_links(forward, reverse):
    """For each method, the links of each direction and of both, all as `(English, French)`."""

    def by_heaviest(forward, reverse):
        return with_intersection(list(map(heaviest, forward)), swapped(map(heaviest, reverse)))

    def by_align(forward, reverse):
        both = [x.links(other) for x, other in zip(forward, reverse, strict=True)]
        return [x.links() for x in forward], swapped(x.links() for x in reverse), both

    read = list(map(as_read, forward)), list(map(as_read, reverse))
    return {
        "`align`": by_align(forward, reverse),
        "`align`, reading step": by_align(*read),
        "heaviest weight": by_heaviest(forward, reverse),
        "heaviest weight, reading step": by_heaviest(*read),
    }


def eflomal_links(training, asked, work):
    """It has no model to apply, so it learns from the asked pairs too."""
    paths = [work / f"eflomal.{direction}" for direction in DIRECTIONS]
    if not paths[-1].exists():
        import eflomal

        sides = (x + more for x, more in zip(asked, _running.read_pairs(training), strict=True))
        drafts = [path.with_name(f"{path.name}.draft") for path in paths]
        eflomal.Aligner().align(*sides, *map(str, drafts))
        for draft, path in zip(drafts, paths, strict=True):
            draft.rename(path)
    lines = (path.read_text().splitlines()[: len(asked[0])] for path in paths)
    return with_intersection(*map(read_links, lines))


def picture(name, alignment, links, sure, possible):
    figure = Figure((6, 5.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.imshow(alignment.word_weights(), "Blues", vmin=0, vmax=1)
    for label, points, style in (
        ("sure", sure, {"marker": "s", "s": 200, "facecolors": "none", "edgecolors": "black"}),
        ("possible", possible, {"marker": "s", "s": 200, "facecolors": "none", "edgecolors": ".7"}),
        ("found", links, {"marker": "o", "s": 30, "color": "tab:orange"}),
    ):
        axes.scatter(*np.reshape(sorted(points), (-1, 2)).T, label=label, **style)
    english, french = alignment.source.split(), alignment.target.split()
    axes.set_xticks(range(len(english)), english, rotation=60, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(french)), french)
    axes.set_title(f"{name}: weights of English to French, links of both", fontsize="medium")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=CONFIG, help="the runs and their settings")
    _running.add_arguments(parser, "with train.{en,fr}.gz, and dev and test as .en, .fr and .align")
    arguments = parser.parse_args()
    config, work = _running.read_config(arguments.config, arguments.runs), arguments.work
    data, split = arguments.data, "test" if arguments.test else "dev"
    training = [data / "train.en.gz", data / "train.fr.gz"]
    asked = list(_running.read_pairs([data / f"{split}.en", data / f"{split}.fr"]))
    gold = (data / f"{split}.align").read_text().splitlines()
    sure, possible = read_links(gold), read_links(gold, "?")

    for name, settings in config["runs"].items():
        for direction, order in DIRECTIONS.items():
            _running.train(work / f"{name}-{direction}", settings, training[order])

    found = {}
    shown = min(range(len(gold)), key=lambda at: abs(len(asked[0][at].split()) - PICTURED_WORDS))
    for name in config["runs"]:
        forward, reverse = (
            list(map(_running.load_translator(work / f"{name}-{direction}").align, *asked[order]))
            for direction, order in DIRECTIONS.items()
        )
        found |= {f"{name}, {x}": links for x, links in attention_links(forward, reverse).items()}
        links = forward[shown].links(reverse[shown])
        figure = picture(name, forward[shown], links, sure[shown], possible[shown])
        figure.savefig(work / f"{name}.png")
    found["the diagonal"] = with_intersection(
        list(map(diagonal, *asked)), swapped(map(diagonal, *asked[::-1]))
    )
    if importlib.util.find_spec("eflomal"):
        (work / split).mkdir(exist_ok=True)
        found["eflomal"] = eflomal_links(training, asked, work / split)

    rows = [
        [name, *(f"{score_links(links, sure, possible).aer:.3f}" for links in columns)]
        for name, columns in found.items()
    ]
    table = _running.table(["Alignment error rate", *DIRECTIONS, "Both"], rows)
    _running.report(work, f"Word alignment: {len(gold):,} {split} pairs", table)


if __name__ == "__main__":
    main()
