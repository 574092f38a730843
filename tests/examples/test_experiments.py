"""The configs and the arithmetic of the experiments."""

import gzip
import importlib
from types import SimpleNamespace

import numpy as np
import pytest
import sacrebleu

from keras_attention.alignment import Alignment
from keras_attention.training._assembly import _model_options
from keras_attention.training._settings import Settings
from tests.support.shared import ROOT
from tests.support.translators import tiny

DIRECTORY = ROOT / "examples" / "experiments"
OTHERS = ("vision", "plain_fit", "longer_inputs", "long_source", "digit_strings", "few_words")
OTHERS += ("first_model",)
OF_TRANSLATORS = sorted(path for path in DIRECTORY.glob("*.yaml") if path.stem not in OTHERS)


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(DIRECTORY)
    return importlib.import_module


@pytest.mark.parametrize("path", OF_TRANSLATORS, ids=lambda path: path.stem)
def test_the_runs_of_a_config_are_valid_and_differ(script, path):
    runs = list(map(Settings.of, script("_running").read_config(path, None)["runs"].values()))
    assert all(_model_options(run, {}) for run in runs) and len(set(runs)) == len(runs)


def test_the_table_has_each_runs_bleu_and_tests_it_against_the_first(script):
    references = [f"the dog number {n} runs in the park" for n in range(30)]
    outputs = {"right": references, "wrong": [x.replace("runs", "sits") for x in references]}
    table = script("translation").scores_table(outputs, references, "13a")
    rows = [line.split("|")[1:4] for line in table.split("\n")]
    assert rows[2] == [" right ", " 100.0 ± 0.0 ", "  "]
    bleu = sacrebleu.corpus_bleu(outputs["wrong"], [references]).score
    assert rows[3][1].startswith(f" {bleu:.1f} ±") and float(rows[3][2]) < 0.01


def test_a_centre_that_stays_in_the_middle_has_no_slope(script):
    times, fit = np.linspace(0, 1, 50), script("_translation_pictures").fit
    assert fit(np.stack([times, times], 1)) == pytest.approx((1, 1))
    stuck = 0.5 + 0.01 * np.cos(2 * np.pi * times)
    assert fit(np.stack([times, stuck], 1)) == pytest.approx((0, 0), abs=1e-6)


def test_the_centres_of_a_model_that_always_looks_at_the_end_count_as_stuck(script):
    plain_fit, model = script("plain_fit"), tiny(window="local_p")
    inputs, _ = plain_fit.batch_of([([4, 5, 6], [4, 5]), ([7, 8], [6])])
    centre = model.decoder.attention.window.centre_dense
    centre.set_weights([0 * centre.get_weights()[0]])
    assert plain_fit.centres(model, inputs) == pytest.approx((0, 0), abs=1e-6)
    centre.set_weights([1e6 + centre.get_weights()[0]])
    assert plain_fit.centres(model, inputs)[0] == 1


def test_a_dictionary_loses_stress_and_comments_and_keeps_variants(script, tmp_path):
    (tmp_path / "words").write_text("read R EH1 D\nread(2) R IY1 D # now\nread(3) R IY2 D\n\n")
    words = script("pronunciation").read_dictionary(tmp_path / "words")
    assert words == {"read": ["R EH D", "R IY D"]}


def test_a_guess_is_held_against_the_nearest_pronunciation(script):
    pronunciation = script("pronunciation")
    rates = pronunciation.error_rates(["R IY D", "K T"], [["R EH D", "R IY D"], ["K AE T S"]])
    assert rates == pytest.approx((1 / 2, 2 / 7))


def test_digits_are_read_and_placed_whole(script, tmp_path):
    vision, header = script("vision"), bytes([0, 0, 8, 3, 0, 0, 0, 50, 0, 0, 0, 2, 0, 0, 0, 2])
    (tmp_path / "digits").write_bytes(gzip.compress(header + bytes([255] * 200)))
    images = vision.place(vision.read_idx(tmp_path / "digits"), 3, np.random.default_rng(0))
    assert (images.sum(axis=(1, 2, 3)) == 4).all() and len(np.unique(images, axis=0)) == 4


def test_every_column_of_links_has_english_first_and_the_reading_step_is_the_next(script):
    def aligned(source, target, attended):
        tokens = ([*(f"▁{x}" for x in text.split()), "</s>"] for text in (source, target))
        return Alignment(source, target, *tokens, np.eye(4)[attended])

    alignment, (written, read) = script("alignment"), ("0-2 1-0 2-1", "0-1 2-0")
    pair = [aligned("a b c", "x y z", [1, 2, 0, 3])], [aligned("x y z", "a b c", [2, 0, 1, 3])]
    found = alignment.attention_links(*pair)
    for method in ("`align`", "heaviest weight"):
        assert [set(links) for (links,) in found[method]] == alignment.read_links([written] * 3)
        assert [set(found[f"{method}, reading step"][0][0])] == alignment.read_links([read])


def test_the_stretched_task_writes_even_symbols_twice_and_odd_ones_three_times(script):
    (source,), (target,) = script("longer_inputs").pairs("stretch", [30], np.random.default_rng(0))
    assert source[-1] == 3
    assert list(target) == [x for x in source[:-1] for _ in range(3 if x % 2 else 2)]


def test_outputs_are_scored_by_their_edits_without_the_end_id(script):
    ids, lengths = np.array([[[4, 5, 3]], [[6, 3, 0]]]), np.array([[3], [2]])
    found = SimpleNamespace(ids=ids, lengths=lengths, alignments=np.zeros((2, 1, 3, 1)))
    model = SimpleNamespace(generate=lambda *_: found)
    figures, _ = script("_fitting").decode(model, None, [[4, 5], [7, 6, 8]])
    assert figures == {"exact": 1 / 2, "error": 2 / 5}


def test_a_string_of_digits_has_its_recordings_in_the_order_of_its_ids(script):
    digits = script("digit_strings")
    speaker = [(np.full((3, digits.BANDS), 10.0 + digit), digit) for digit in range(10)]
    frames, ids = digits.joined([speaker], 50, np.random.default_rng(0))
    assert list(frames[frames[:, 0] >= 10, 0][::3] - 10) == [x - 4 for x in ids] and len(ids) == 50
    assert [digits.split_of(take) for take in (4, 5, 8)] == ["test", "valid", "train"]
