"""Learn to pronounce English words from their spelling, with each kind of window.

python examples/experiments/pronunciation.py cmudict.dict.gz work
"""

import argparse
import collections
import gzip
import re
import zlib
from pathlib import Path

import _running
import numpy as np
from matplotlib.figure import Figure
from rapidfuzz.distance import Levenshtein

CONFIG = Path(__file__).with_suffix(".yaml")
PICTURED = "thoroughbred"


def read_dictionary(path):
    """Each word's distinct pronunciations, without stress."""
    words = collections.defaultdict(list)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        for line in lines:
            if fields := line.partition(" #")[0].split():
                word = re.sub(r"\(\d+\)$", "", fields[0])
                sounds = re.sub(r"\d", "", " ".join(fields[1:]))
                if sounds not in words[word]:
                    words[word].append(sounds)
    return words


def split_of(word):
    """A tenth of the words are for testing, and a fiftieth for validation."""
    lot = zlib.crc32(word.encode()) % 50
    return "test" if lot < 5 else "valid" if lot == 5 else "train"


def write_pairs(words, split, work):
    pairs = [(word, x) for word in words if split_of(word) == split for x in words[word]]
    return [
        _running.write_lines(work / f"{split}.letters", (" ".join(word) for word, _ in pairs)),
        _running.write_lines(work / f"{split}.phonemes", (sounds for _, sounds in pairs)),
    ]


def error_rates(guesses, accepted):
    """Of words and of phonemes. Each guess is held against the nearest accepted pronunciation."""
    nearest = [
        min((Levenshtein.distance(guess.split(), x.split()), len(x.split())) for x in choices)
        for guess, choices in zip(guesses, accepted, strict=True)
    ]
    edits, lengths = np.transpose(nearest)
    return np.mean(edits > 0), edits.sum() / lengths.sum()


def picture(runs, word):
    figure = Figure((3.6 * len(runs), 2.5), dpi=120, layout="constrained")
    for axes, run in zip(figure.subplots(1, len(runs), squeeze=False)[0], runs, strict=True):
        alignment = _running.load_translator(run).align(" ".join(word))
        axes.imshow(alignment.weights, "Blues", vmin=0, vmax=1)
        axes.set_title(run.name, fontsize="medium")
        for axis, tokens in (
            (axes.xaxis, alignment.source_tokens),
            (axes.yaxis, alignment.target_tokens),
        ):
            axis.set_ticks(range(len(tokens)), [x.lstrip("▁") for x in tokens], fontsize="small")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=CONFIG, help="the runs and their settings")
    _running.add_arguments(parser, "CMUdict: each line a word and its phonemes")
    arguments = parser.parse_args()
    config, work = _running.read_config(arguments.config, arguments.runs), arguments.work
    words, split = read_dictionary(arguments.data), "test" if arguments.test else "valid"
    corpora = [write_pairs(words, name, work) for name in ("train", "valid")]
    asked = [word for word in words if split_of(word) == split]

    rows = []
    for name, settings in config["runs"].items():
        _running.train(work / name, settings, *corpora)
        guesses = _running.translate(work / name, split, map(" ".join, asked))
        rates = error_rates(guesses, [words[word] for word in asked])
        rows.append([name, *(f"{rate:.1%}" for rate in rates)])
    picture([work / name for name in config["runs"]], PICTURED).savefig(work / "pronunciation.png")
    table = _running.table(["Run", "Word error", "Phoneme error"], rows)
    _running.report(work, f"Pronunciation: {len(asked):,} {split} words, beam 5", table)


if __name__ == "__main__":
    main()
