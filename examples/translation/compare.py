"""Train the translators of a config, and compare them.

    python examples/translation/compare.py examples/translation/ablation.yaml multi30k/raw work

The same command resumes. It writes `results.md` and its pictures into the work directory. Without
`--test` it scores the validation pairs, on which any choice should be made.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import pictures
import sacrebleu
import yaml
from sacrebleu.significance import PairedTest

from keras_attention.evaluation import score_by_length

SPLITS = ("train", "valid", "test")


def command(*words):
    """What `keras-attention` prints."""
    finished = subprocess.run(
        [sys.executable, "-m", "keras_attention", *map(str, words)], stdout=subprocess.PIPE
    )
    if finished.returncode:
        sys.exit(finished.returncode)
    return finished.stdout


def settings_of(config, name):
    return {**config.get("settings", {}), **(config["runs"][name] or {})}


def train(run, files, settings):
    flags = run.with_suffix(".yaml")
    flags.write_text(yaml.safe_dump(settings))
    corpora = ["--train", *files["train"], "--valid", *files["valid"]]
    command("train", *corpora, "--config", flags, "--out", run)


def translate(run, split, sources):
    """Once for each run and split."""
    path = run / f"{split}.txt"
    if not path.exists():
        draft = path.with_suffix(".draft")
        draft.write_text("".join(f"{source}\n" for source in sources), encoding="utf-8")
        draft.write_bytes(command("translate", run, draft))
        draft.rename(path)
    return path.read_text(encoding="utf-8").split("\n")[:-1]


def table(header, rows):
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])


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
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("config", type=Path)
    parser.add_argument("data", type=Path, help="the directory of the files that the config names")
    parser.add_argument("work", type=Path, help="for the runs and the results")
    parser.add_argument("--runs", nargs="+", help="only these of the config's runs")
    parser.add_argument("--test", action="store_true", help="score the test pairs")
    arguments = parser.parse_args()
    config, work = yaml.safe_load(arguments.config.read_bytes()), arguments.work
    if unknown := set(arguments.runs or ()) - config["runs"].keys():
        parser.error(f"the config has no run named {unknown.pop()!r}")
    files = {split: [arguments.data / name for name in config[split]] for split in SPLITS}
    split = "test" if arguments.test else "valid"
    pairs = map(json.loads, command("pairs", *files[split]).splitlines())
    sources, references = zip(*((pair["source"], pair["target"]) for pair in pairs), strict=True)

    work.mkdir(parents=True, exist_ok=True)
    outputs, local_p = {}, {}
    for name in arguments.runs or config["runs"]:
        settings = settings_of(config, name)
        train(work / name, files, settings)
        outputs[name] = translate(work / name, split, sources)
        if settings.get("window") == "local_p":
            local_p[name] = work / name

    parts = [f"# {arguments.config.stem}: {len(sources):,} {split} pairs, beam 5\n"]
    parts.append(scores_table(outputs, references, config.get("tokenize", "13a")))
    if width := config.get("length_groups"):
        parts.append(lengths_table(outputs, sources, references, width, work / "lengths.png"))
    if local_p:
        parts.append(centres_table(local_p, sources, references, work / "centres.png"))
    (work / "results.md").write_text("\n".join(parts), encoding="utf-8")
    print(*parts, sep="\n")


if __name__ == "__main__":
    main()
