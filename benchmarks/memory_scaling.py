"""Peak memory of `translate`, `evaluate` and scoring, on some lines and on ten times as many.

    python benchmarks/memory_scaling.py runs/ende train.en train.de

The files need ten times `--lines` lines: repeated ones would hide what a cache keeps. Every
measurement is a process of its own. Scoring is `evaluation.score_translations` alone, with each
reference's neighbour as its translation. Needs Linux.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from _figures import print_table
from corpus_scaling import read

CASES = ("translate", "evaluate", "scoring")
SCORING = """
import pathlib, sys
from keras_attention.evaluation import score_translations
lines = pathlib.Path(sys.argv[1]).read_text("utf-8").splitlines()
score_translations(lines[1:] + lines[:1], lines)
"""


def peak(words):
    """MiB."""
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(process.returncode)
    return usage.ru_maxrss / 1024


def write_start(path, count, copy):
    lines = list(itertools.islice(read(path), count))
    if len(lines) < count:
        sys.exit(f"{path} has {len(lines):,} lines, and {count:,} are needed. Lower --lines.")
    copy.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return copy


def measure(case, arguments, count):
    with tempfile.TemporaryDirectory() as directory:
        sources, references = (
            write_start(path, count, Path(directory, name))
            for path, name in zip(arguments.paths, ("sources", "references"), strict=True)
        )
        if case == "scoring":
            return peak(["-c", SCORING, references])
        texts = [sources] if case == "translate" else ["--test", sources, references, "--by-length"]
        beam = ["--beam", arguments.beam] if arguments.beam else []
        return peak(["-m", "keras_attention", case, arguments.model, *texts, *beam])


def row(case, arguments):
    many, few = (measure(case, arguments, arguments.lines * times) for times in (10, 1))
    return case, f"{few:,.0f}", f"{many:,.0f}", f"{many / few:.2f}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", metavar="MODEL", help="a run directory or an export")
    parser.add_argument("paths", nargs=2, type=Path, metavar="FILE", help="two aligned files")
    parser.add_argument("--lines", type=int, default=1000, help="the smaller number (1,000)")
    parser.add_argument("--beam", type=int, help="as for the commands")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    arguments = parser.parse_args()
    sizes = (f"MiB, {arguments.lines * times:,} lines" for times in (1, 10))
    print_table(["case", *sizes, "ratio"], (row(case, arguments) for case in arguments.only))


if __name__ == "__main__":
    main()
