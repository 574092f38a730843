"""The examples that read text, each run as a script on a small file made here."""

import gzip
import itertools
import re

import numpy as np
import pytest


def write_reviews(path, count, seed=0):
    """One word of each sentence gives its label away. The labels alternate, starting with 0."""
    rng = np.random.default_rng(seed)
    lines = []
    for number in range(count):
        words = list(rng.choice(["the", "film", "café", "is", "a", "plot"], rng.integers(1, 6)))
        words.insert(rng.integers(len(words) + 1), ["dull", "great"][number % 2])
        lines.append(f"{number % 2} {' '.join(words)}\n")
    path.write_bytes(gzip.compress("".join(lines).encode()))
    return path


def test_the_classifier_finds_the_word_that_matters(run_example, tmp_path):
    for seed, (split, count) in enumerate({"train": 4800, "dev": 32, "test": 32}.items()):
        write_reviews(tmp_path / f"stsa.binary.{split}.gz", count, seed)
    output = run_example("classifier.py", tmp_path, "--epochs", 3)
    assert "test accuracy: 100.0%" in output
    assert re.findall(r"attends to: (\w+)", output) == ["dull", "great", "dull", "great", "dull"]


@pytest.mark.slow
def test_the_hierarchy_learns_and_says_where_it_looked(run_example, tmp_path):
    for seed, (split, count) in enumerate({"train": 4800, "dev": 32, "test": 32}.items()):
        path = write_reviews(tmp_path / f"stsa.binary.{split}.gz", count, seed)
        lines = gzip.decompress(path.read_bytes()).replace(b"\n", b" , the plot is a film\n")
        path.write_bytes(gzip.compress(lines))
    output = run_example("hierarchy.py", tmp_path, "--epochs", 3)
    assert "test accuracy: 100.0%" in output
    assert len(re.findall(r"attends to: \w+, in clause [12] of .* \| the plot", output)) == 5


@pytest.mark.slow
def test_the_custom_score_learns_to_spell(run_example, tmp_path):
    words = ["".join(x) for size in (2, 3) for x in itertools.product("abc", repeat=size)]
    lines = [f"{word} {' '.join(word.upper())} # a remark\n" for word in words] * 64
    (tmp_path / "words.gz").write_bytes(gzip.compress("".join(lines).encode()))
    output = run_example("custom_score.py", tmp_path / "words.gz", "--epochs", 12, "--units", 32)
    spelled = re.findall(r"(\w+) -> (.*)", output)
    assert len(spelled) >= 5
    assert spelled == [(word, " ".join(word.upper())) for word, _ in spelled]


@pytest.mark.tensorflow
@pytest.mark.slow
def test_the_served_model_answers_over_grpc(run_example, tmp_path):
    output = run_example("serve_functional_model.py", write_reviews(tmp_path / "train.gz", 1600))
    scores = re.findall(r"([\d.]+) positive, mostly for", output)
    assert [round(float(score)) for score in scores] == [0, 1, 0, 1]
