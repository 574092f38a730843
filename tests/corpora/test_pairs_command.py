import argparse
import json
import os
import subprocess
import sys

import pytest

from keras_attention import cli
from keras_attention.cli import _config_file
from keras_attention.cli._corpus_arguments import add_reading_options, open_corpus
from tests.corpora.writing import PAIRS, tsv

COMMAND = [sys.executable, "-m", "keras_attention", "pairs"]


def printed(text):
    return [(record["source"], record["target"]) for record in map(json.loads, text.splitlines())]


def test_pairs_go_out_and_the_rest_is_accounted_for(write, capsys):
    kept = [*PAIRS, ("a\u2028b", "c\x85d")]
    path = write("corpus", tsv([*kept, *[("Alone.", " ")] * 6, ("No tab.",)]))
    assert cli.main(["pairs", str(path), "--swap"]) == 0
    out, err = capsys.readouterr()
    assert printed(out) == [pair[::-1] for pair in kept]
    assert "TSV, from column 2 to column 1" in err
    assert "6 pairs with a blank side (lines 8, 9, 10, 11, 12, …)" in err
    assert "1 pair with too few columns (line 14)" in err
    assert err.endswith(": 7 pairs\n")


@pytest.mark.parametrize(
    ("content", "more", "cause"),
    [
        ("", [], "no pair"),
        ("en\tfr\n", [], "no pair"),
        ("sep=;\n", [], "no pair"),
        ("a\tb\n", ["--encoding", "base64"], "not an encoding"),
        ("a\tb\n", ["--target", "fr"], "Choose among 1, 2"),
        ("a\tb\n", ["--format", "jsonl"], "not valid JSON"),
        ("a\tb\n", ["missing"], "missing: No such file"),
        ("a\tb\n", ["x", "y"], "one file of pairs, or two aligned files"),
    ],
)
def test_mistakes_get_one_message(write, capsys, content, more, cause):
    assert cli.main(["pairs", str(write("corpus", content)), *more]) == 1
    assert cause in capsys.readouterr().err.splitlines()[-1]


def test_a_config_file_can_set_the_reading_flags(write):
    parser = argparse.ArgumentParser()
    add_reading_options(parser)
    arguments = parser.parse_args([])
    config = write("config.yaml", "source: no\nswap: true\nseparator: tab\n")
    _config_file.fill_in(arguments, config, add_reading_options)
    corpus = open_corpus([write("corpus", "en\tno\nYes, sir.\tJa visst.\n")], arguments)
    assert list(corpus) == [("Yes, sir.", "Ja visst.", 2)]


def test_from_standard_input_in_an_ascii_locale_without_heavy_imports():
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    environment = {**os.environ, **plain, "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(
        [*COMMAND, "-"], input=tsv(PAIRS).encode(), capture_output=True, env=environment, check=True
    )
    assert printed(done.stdout.decode()) == PAIRS
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "json" in imported
    assert not imported & {"tensorflow", "keras", "openpyxl", "pyarrow"}


def test_a_closed_pipe_ends_it_quietly(write):
    path = write("corpus", tsv(PAIRS * 5000))
    with subprocess.Popen([*COMMAND, path], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.readline()
        run.stdout.close()
        assert len(run.stderr.readlines()) == 1  # which columns were taken
    assert run.returncode == 0
