"""Train the translators of a config, and compare them.

python examples/experiments/translation.py examples/experiments/ablation.yaml multi30k/raw work
"""

import argparse
from pathlib import Path

import _running
import _translation_pictures as pictures
import sacrebleu
from _running import table
from sacrebleu.significance import PairedTest

from keras_attention.evaluation import score_by_length


def scores_table(outputs, references, tokenize):
    """With 95% intervals, and the paired bootstrap's p-value against the first run."""
    metrics = {"BLEU": sacrebleu.BLEU(tokenize=tokenize, force=True), "chrF": sacrebleu.CHRF()}
    test = PairedTest(list(outputs.items()), metrics, [references], "bs", n_samples=1000, n_jobs=1)
    signatures, columns = test()
    rows = []
    for name, bleu, chrf in zip(*columns.values(), strict=True):
        p_value = "" if bleu.p_value is None else f"{bleu.p_value:.3f}"
        rows.append([name, f"{bleu.score:.1f} ± {bleu.ci:.1f}", p_value, f"{chrf.score:.1f}"])
    return table(["Run", "BLEU", "p", "chrF"], rows) + f"\n`{signatures['BLEU']}`\n"


def lengths_table(outputs, sources, references, width, picture):
    scores = {
        name: score_by_length(sources, texts, references, width=width)
        for name, texts in outputs.items()
    }
    pictures.bleu_by_length(scores).savefig(picture)
    groups = next(iter(scores.values()))
    header = ["Source words", *(f"{first}-{last}" for first, last in groups)]
    rows = [[name, *(f"{x.bleu:.1f}" for x in row.values())] for name, row in scores.items()]
    return table(header, [["sentences", *(str(x.sentences) for x in groups.values())], *rows])


def centres_table(runs, sources, references, picture):
    paths = {name: pictures.centre_paths(run, sources, references) for name, run in runs.items()}
    pictures.centres(paths).savefig(picture)
    rows = [
        [f"{name}, {third}", *(f"{x:.2f}" for x in pictures.fit(points))]
        for name, thirds in paths.items()
        for third, points in thirds.items()
    ]
    return table(["p_t / S against t / T", "Slope", "Correlation"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    _running.add_arguments(parser, "the directory of the files that the config names")
    arguments = parser.parse_args()
    config, work = _running.read_config(arguments.config, arguments.runs), arguments.work
    files = {x: [arguments.data / name for name in config[x]] for x in ("train", "valid", "test")}
    split = "test" if arguments.test else "valid"
    sources, references = _running.read_pairs(files[split])

    outputs, local_p = {}, {}
    for name, settings in config["runs"].items():
        _running.train(work / name, settings, files["train"], files["valid"])
        outputs[name] = _running.translate(work / name, split, sources)
        if settings.get("window") == "local_p":
            local_p[name] = work / name

    parts = [scores_table(outputs, references, config.get("tokenize", "13a"))]
    if width := config.get("length_groups"):
        parts.append(lengths_table(outputs, sources, references, width, work / "lengths.png"))
    if local_p:
        parts.append(centres_table(local_p, sources, references, work / "centres.png"))
    title = f"{arguments.config.stem}: {len(sources):,} {split} pairs, beam 5"
    _running.report(work, title, *parts)


if __name__ == "__main__":
    main()
