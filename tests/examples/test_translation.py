"""The configs and the arithmetic of the translation experiments."""

import importlib

import numpy as np
import pytest
import sacrebleu
import yaml

from keras_attention.training._assembly import _model_options
from keras_attention.training._settings import Settings
from tests.support.shared import ROOT

DIRECTORY = ROOT / "examples" / "translation"


@pytest.fixture
def compare(monkeypatch):
    monkeypatch.syspath_prepend(DIRECTORY)
    return importlib.import_module("compare")


@pytest.mark.parametrize("path", sorted(DIRECTORY.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_runs_of_a_config_are_valid_and_differ(compare, path):
    config = yaml.safe_load(path.read_bytes())
    runs = [Settings.of(compare.settings_of(config, name)) for name in config["runs"]]
    assert all(map(_model_options, runs)) and len(set(runs)) == len(runs)


def test_the_table_has_each_runs_bleu_and_tests_it_against_the_first(compare):
    references = [f"the dog number {n} runs in the park" for n in range(30)]
    outputs = {"right": references, "wrong": [x.replace("runs", "sits") for x in references]}
    rows = [x.split("|")[1:4] for x in compare.scores_table(outputs, references, "13a").split("\n")]
    assert rows[2] == [" right ", " 100.0 ± 0.0 ", "  "]
    bleu = sacrebleu.corpus_bleu(outputs["wrong"], [references]).score
    assert rows[3][1].startswith(f" {bleu:.1f} ±") and float(rows[3][2]) < 0.01


def test_a_centre_that_stays_in_the_middle_has_no_slope(compare):
    times = np.linspace(0, 1, 50)
    assert compare.pictures.fit(np.stack([times, times], 1)) == pytest.approx((1, 1))
    stuck = 0.5 + 0.01 * np.cos(2 * np.pi * times)
    assert compare.pictures.fit(np.stack([times, stuck], 1)) == pytest.approx((0, 0), abs=1e-6)
