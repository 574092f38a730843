"""The embedded server, started with the image's flags and configs, passes the image's checks."""

import argparse
import dataclasses
import json
import subprocess

import pytest

from keras_attention.cli import serve as command
from keras_attention.serving._server._running import serve
from tests.serving.http_calls import fetch
from tests.support.deployment import DEPLOYMENT, run_script, server_flags

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(exported):
    flags = server_flags().items()
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    words = [f"--{name}={value.replace('/config/', f'{DEPLOYMENT}/')}" for name, value in flags]
    config = command._config(parser.parse_args(words))
    models = [dataclasses.replace(model, base_path=exported) for model in config.models]
    with serve(dataclasses.replace(config, models=models, port=0, rest_port=0)) as addresses:
        yield addresses


def test_the_smoke_test_passes(server, capsys):
    flags = ["--rest", f"http://{server.rest}", "--text", "3 May 1999", "--timeout", 600]
    status = run_script("smoke_test.py", server.grpc, *flags)
    out = capsys.readouterr().out
    assert (status, out.count("ok  ")) == (0, 5), out


def test_the_load_test_passes_and_shows_in_the_metrics(server, capsys):
    flags = ["--clients", 4, "--seconds", 0, "--timeout", 600, "--json"]
    assert run_script("load_test.py", server.grpc, *flags) == 0
    assert json.loads(capsys.readouterr().out)["answered"] == 4
    metrics = fetch(server.rest, "/monitoring/prometheus/metrics").body
    assert b':tensorflow:serving:request_count{model_name="translator"' in metrics


@pytest.mark.parametrize(("model", "status"), [("translator", 0), ("another", 1)])
def test_the_health_check_knows_what_is_loaded(server, model, status):
    port = server.rest.rpartition(":")[2]
    assert subprocess.run(["bash", DEPLOYMENT / "ready.sh", port, model]).returncode == status
