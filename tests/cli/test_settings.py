"""The flags that change a search or a treatment, on the model of dates."""

import json

import pytest

from tests.support.commands import refusal, run_command, succeed


def best(model, path, *flags):
    answer = json.loads(succeed("translate", model, path, "--json", *flags).out)
    return answer["hypotheses"][0]


def test_the_search_flags_reach_the_search(trained_run, tmp_path):
    (path := tmp_path / "date").write_text("11 November 2011\n")
    flags = ("--beam", 1, "--no-repeat-ngram", 1)
    mean, whole = (best(trained_run, path, *flags, "--length-penalty", x) for x in (1, 0))
    assert len(set(mean["tokens"])) == len(mean["tokens"]) > 2
    assert whole["score"] == pytest.approx(mean["score"] * len(mean["tokens"]), rel=1e-4)


def test_a_flag_overrides_the_treatment_that_train_chose(trained_run, tmp_path):
    (path := tmp_path / "date").write_text("<b>3 May 1999</b>\n")
    assert best(trained_run, path, "--keep-markup")["translation"].count("b>") == 2


@pytest.mark.parametrize("flags", [["--coverage-penalty", "0.2"], ["--no-keep-names"]])
def test_an_export_says_that_its_settings_are_fixed(exported, flags):
    assert f"export again with {flags[0]}" in refusal("translate", exported, *flags)


@pytest.mark.parametrize("value", ["-1", "nan", "much"])
def test_a_penalty_must_be_a_number_of_at_least_0(value):
    status, _, message = run_command("translate", "model", f"--length-penalty={value}")
    assert status == 2 and "at least 0" in message
