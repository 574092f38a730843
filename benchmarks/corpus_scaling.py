"""Peak memory and CPU time of `pairs` and `train`, on a corpus and on ten times as much.

    python benchmarks/corpus_scaling.py europarl/train.en.gz europarl/train.fr.gz

Each copy of a sentence ends in its copy's number, so no two copies are equal. Every measurement
is a process of its own. For `pairs` it covers the whole command. For `train`, with a tiny model,
the time runs until it logs "training ...", and the memory is the peak of the whole short run.
Needs Linux, and room for one copy of the larger corpus.
"""

import argparse
import csv
import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.sax.saxutils import escape

COPIES = (1, 10)
TINY_RUN = ["--units", "16", "--minutes", "0.2"]


def read(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        yield from map(str.strip, lines)


def copied(paths, copies):
    for copy in range(copies):
        for source, target in zip(*map(read, paths), strict=True):
            yield f"{source} {copy}", f"{target} {copy}"


def write_tsv(file, pairs):
    file.writelines("\t".join(side.replace("\t", " ") for side in pair) + "\n" for pair in pairs)


def write_csv(file, pairs):
    csv.writer(file).writerows(pairs)


def write_jsonl(file, pairs):
    for source, target in pairs:
        file.write(json.dumps({"translation": {"en": source, "fr": target}}) + "\n")


def write_tmx(file, pairs):
    file.write('<tmx version="1.4"><header srclang="en"/><body>\n')
    for source, target in pairs:
        file.write(
            f'<tu><tuv xml:lang="en"><seg>{escape(source)}</seg></tuv>'
            f'<tuv xml:lang="fr"><seg>{escape(target)}</seg></tuv></tu>\n'
        )
    file.write("</body></tmx>\n")


def write_xliff(file, pairs):
    file.write('<xliff version="1.2"><file source-language="en" target-language="fr"><body>\n')
    for number, (source, target) in enumerate(pairs):
        file.write(
            f'<trans-unit id="{number}"><source>{escape(source)}</source>'
            f"<target>{escape(target)}</target></trans-unit>\n"
        )
    file.write("</body></file></xliff>\n")


def write_side(side):
    return lambda file, pairs: file.writelines(pair[side] + "\n" for pair in pairs)


ALIGNED = {"corpus.en": write_side(0), "corpus.fr": write_side(1)}
CASES = {
    "aligned": ALIGNED,
    "tsv": {"corpus.tsv": write_tsv},
    "tsv.gz": {"corpus.tsv.gz": write_tsv},
    "csv": {"corpus.csv": write_csv},
    "jsonl": {"corpus.jsonl": write_jsonl},
    "tmx": {"corpus.tmx": write_tmx},
    "xliff": {"corpus.xlf": write_xliff},
    "train": ALIGNED,
}


def create(path):
    if path.suffix == ".gz":
        return gzip.open(path, "wt", compresslevel=1, encoding="utf-8", newline="")
    return path.open("w", encoding="utf-8", newline="")


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(arguments):
    """CPU seconds, peak MiB, and the line in which the command says how many pairs it has."""
    command = [sys.executable, "-m", "keras_attention", *map(str, arguments)]
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    log, seconds, said = [], None, None
    with process.stderr:
        for line in process.stderr:
            log.append(line)
            if said is None and line.startswith("training ") and " pairs" in line:
                seconds, said = cpu_seconds(process.pid), line
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit("".join(log))
    return seconds or usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, said or log[-1]


def run_case(case, paths, copies):
    with tempfile.TemporaryDirectory() as directory:
        files = [Path(directory, name) for name in CASES[case]]
        for path, write in zip(files, CASES[case].values(), strict=True):
            with create(path) as file:
                write(file, copied(paths, copies))
        training = ["train", "--train", *files, "--out", Path(directory, "run"), *TINY_RUN]
        seconds, memory, said = measure(training if case == "train" else ["pairs", *files])
    print(f"{case} x{copies}: {said.rpartition(': ')[2]}", end="", file=sys.stderr)
    return seconds, memory


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs=2, type=Path, metavar="FILE", help="two aligned files")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    print("| case | MiB, 1× | MiB, 10× | ratio | CPU s, 1× | CPU s, 10× | ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for case in arguments.only:
        (time, memory), (more_time, more_memory) = (
            run_case(case, arguments.paths, copies) for copies in COPIES
        )
        print(
            f"| {case} | {memory:.0f} | {more_memory:.0f} | {more_memory / memory:.2f} "
            f"| {time:.1f} | {more_time:.1f} | {more_time / time:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
