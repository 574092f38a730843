"""What the experiments share: their arguments, running `keras-attention`, and their reports."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

_ABOUT_EVERY_EXPERIMENT = """
The same command resumes. It writes `results.md` and its pictures into the work directory. Without
`--test` it scores the validation data, on which any choice should be made.
"""


def add_arguments(parser, data=None):
    parser.description += _ABOUT_EVERY_EXPERIMENT
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    if data:
        parser.add_argument("data", type=Path, help=data)
    parser.add_argument("work", type=Path, help="for the runs and the results")
    parser.add_argument("--runs", nargs="+", metavar="NAME", help="only these of the runs")
    parser.add_argument("--test", action="store_true", help="score the test data")


def read_config(path, names):
    """The file's entries, with `runs` narrowed to any `names`, and each given all its settings."""
    config = yaml.safe_load(path.read_bytes())
    if unknown := set(names or ()) - config["runs"].keys():
        sys.exit(f"{path} has no run named {unknown.pop()!r}, only {', '.join(config['runs'])}.")
    shared, runs = config.get("settings", {}), config["runs"]
    return {**config, "runs": {name: shared | (runs[name] or {}) for name in names or runs}}


def command(*words):
    """What `keras-attention` prints."""
    finished = subprocess.run(
        [sys.executable, "-m", "keras_attention", *map(str, words)], stdout=subprocess.PIPE
    )
    if finished.returncode:
        sys.exit(finished.returncode)
    return finished.stdout


def read_pairs(files):
    """The sources and the targets."""
    pairs = map(json.loads, command("pairs", *files).splitlines())
    return zip(*((pair["source"], pair["target"]) for pair in pairs), strict=True)


def train(run, settings, training, validation=()):
    run.parent.mkdir(parents=True, exist_ok=True)
    flags = run.with_name(f"{run.name}.yaml")
    flags.write_text(yaml.safe_dump(settings))
    corpora = ["--train", *training, *(["--valid", *validation] if validation else [])]
    command("train", *corpora, "--config", flags, "--out", run)


def translate(run, split, sources):
    """Once for each run and split."""
    path = run / f"{split}.txt"
    if not path.exists():
        draft = write_lines(path.with_suffix(".draft"), sources)
        draft.write_bytes(command("translate", run, draft))
        draft.rename(path)
    return path.read_text(encoding="utf-8").split("\n")[:-1]


def load_translator(run):
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from keras_attention.translation import Translator

    return Translator.load(run)


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def table(header, rows):
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])


def report(work, title, *parts):
    text = "\n".join([f"# {title}\n", *parts])
    (work / "results.md").write_text(text, encoding="utf-8")
    print(text)
