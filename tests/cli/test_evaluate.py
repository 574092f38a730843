"""`evaluate` on several references and in chunks, with a model that repeats its sources."""

import contextlib
import json
import os
from unittest import mock

import numpy as np
import pytest
import sacrebleu

from keras_attention.cli import _models, evaluate
from keras_attention.corpora._readers.limits import LONGEST_TEXT
from tests.support.commands import refusal, succeed

SOURCES = ["a dog runs on the grass", "two men play chess in a park today", "a cat", "it rains"]
FIRST = ["a dog runs over the grass", "two men play chess", "the cat", "it is raining"]
SECOND = ["one dog runs on the grass", "men play chess in a park today", "a cat", "rain"]


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    """How many texts each call had."""
    sizes = []

    def echo(signature, inputs):
        sizes.append(len(inputs["text"]))
        texts, zeros = np.array([x.encode() for x in inputs["text"]]), np.zeros(sizes[-1])
        return {"translation": texts, "score": zeros, "truncated": zeros}

    monkeypatch.setattr(
        _models, "open_model", lambda *_: contextlib.nullcontext(_models.Model(echo))
    )
    monkeypatch.setattr(evaluate, "_CHUNK_BYTES", 100)
    return sizes


def command(directory, *files):
    paths = [directory / f"{number}.txt" for number in range(len(files))]
    for path, lines in zip(paths, files, strict=True):
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return ["evaluate", "model", "--json", "--by-length", 5, "--test", *paths]


def without(lines, at, instead):
    return [*lines[:at], instead, *lines[at + 1 :]]


@pytest.mark.parametrize(
    ("files", "streams", "nrefs"),
    [
        ([FIRST], [FIRST], "1"),
        ([FIRST, SECOND], [FIRST, SECOND], "2"),
        *(
            (
                [without(FIRST, 1, gap), without(SECOND, 0, gap)],
                [without(FIRST, 1, None), without(SECOND, 0, None)],
                "var",
            )
            for gap in ("", "x" * (LONGEST_TEXT + 1))
        ),
    ],
    ids=["one", "two", "blank", "overlong"],
)
def test_the_scores_are_those_of_sacrebleu(tmp_path, asked, files, streams, nrefs):
    report = json.loads(succeed(*command(tmp_path, SOURCES, *files)).out)
    assert sum(asked) == 4 and len(asked) > 1
    for name, metric in (("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF())):
        assert report[name] == metric.corpus_score(SOURCES, streams).score
        assert report[f"{name}_signature"] == metric.get_signature().format()
        assert report[f"{name}_signature"].startswith(f"nrefs:{nrefs}|")
        for group, rows in zip(report["by_length"], (slice(2, 4), slice(2)), strict=True):
            assert (
                group[name] == metric.corpus_score(SOURCES[rows], [x[rows] for x in streams]).score
            )


def test_the_whole_test_set_chooses_the_tokenizer(tmp_path):
    lines = [*FIRST, *["我们今天去学校了"] * 4]
    assert "|tok:zh|" in succeed(*command(tmp_path, lines, lines)).out


def test_faults_of_further_references_show_before_any_translation(tmp_path, asked):
    assert "2.txt has 3" in refusal(*command(tmp_path, SOURCES, FIRST, SECOND[:3]))
    assert "2.txt has 5" in refusal(*command(tmp_path, SOURCES, FIRST, [*SECOND, "more"]))
    words = command(tmp_path, SOURCES, FIRST, SECOND)
    assert "no --swap" in refusal(*words, "--swap")
    assert "missing" in refusal(*words, tmp_path / "missing")
    os.mkfifo(tmp_path / "pipe")
    assert "must be a file" in refusal(*words[:-3], tmp_path / "pipe", *words[-2:])
    assert "has no pairs" in refusal(*command(tmp_path, [], [], []))
    assert not asked


@pytest.mark.parametrize(("chosen", "expected"), [({}, "0"), ({"TF_ENABLE_ONEDNN_OPTS": "1"}, "1")])
def test_onednn_is_off_when_the_model_loads_unless_asked_for(
    tmp_path, monkeypatch, chosen, expected
):
    def note(*arguments):
        seen.append(os.environ.get("TF_ENABLE_ONEDNN_OPTS"))
        return open_model(*arguments)

    seen, open_model, words = [], _models.open_model, command(tmp_path, SOURCES, FIRST)
    monkeypatch.setattr(_models, "open_model", note)
    for each in (words, ["translate", "model", words[-2]]):
        with mock.patch.dict(os.environ, chosen, clear=True):
            succeed(*each)
    assert seen == [expected] * 2
