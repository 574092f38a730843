"""`keras-attention serve`: its flags, the files that they name, and its life as a process."""

import re
import signal
import socket
import subprocess
import sys

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from keras_attention.serving import Client, InvalidRequestError
from keras_attention.serving._server import _running
from keras_attention.serving._server._config import Batching, Limits
from tests.serving.http_calls import fetch
from tests.support.commands import refusal, run_command, succeed


def model_list(*entries):
    configs = "".join(f"config {{ {entry} }}\n" for entry in entries)
    return f"model_config_list {{\n{configs}}}"


def entry(name="m", more=""):
    return f'name: "{name}" base_path: "/models/{name}" model_platform: "tensorflow" {more}'


@pytest.fixture
def flag(tmp_path):
    def flag(name, text):
        (tmp_path / name).write_text(text)
        return f"--{name}={tmp_path / name}"

    return flag


@pytest.fixture
def configure(monkeypatch):
    """The settings with which some flags would start the server."""
    configs = []

    def interrupted(config):
        configs.append(config)
        raise KeyboardInterrupt

    def configure(*words):
        succeed("serve", *words)
        return configs.pop()

    monkeypatch.setattr(_running, "serve", interrupted)
    return configure


def test_by_default_only_grpc_listens_and_only_on_loopback(configure):
    config = configure("--model_base_path=export", "--enable_batching=false")
    assert (config.host, config.port, config.rest_port) == ("127.0.0.1", 8500, None)
    assert (config.batching, config.metrics_path) == (None, None)


def test_the_stock_files_are_read(configure, flag):
    models = model_list(
        entry("a"),
        entry("b", "model_version_policy { latest { num_versions: 2 } }"),
        entry("c", "model_version_policy { all {} }"),
        entry("d", "model_version_policy { specific { versions: 1 versions: 7 } }")
        + ' version_labels { key: "stable" value: 1 }',
    )
    batching = """
        max_batch_size { value: 32 }  # a comment
        batch_timeout_micros { value: 2000 }
        num_batch_threads { value: 3 }
        allowed_batch_sizes: [8, 32]
        pad_variable_length_inputs: true
    """
    config = configure(
        *("--model_base_path=ignored", "--allow_version_labels_for_unavailable_models"),
        *("--enable_batching", "--rest_api_port=8501", "--rest_api_timeout_in_ms=1500"),
        *("--max_request_bytes=5", "--max_request_rows=6", "--grpc_max_threads=7"),
        flag("model_config_file", models),
        flag("batching_parameters_file", batching),
        flag("monitoring_config_file", "prometheus_config { enable: true }"),
    )
    served = {model.name: set(model.policy([1, 2, 3])) for model in config.models}
    assert served == {"a": {3}, "b": {2, 3}, "c": {1, 2, 3}, "d": {1}}
    assert config.models[3].labels == {"stable": 1}
    assert config.batching == Batching(32, 2000, 10, 3, (8, 32))
    assert config.metrics_path == "/monitoring/prometheus/metrics"
    assert (config.rest_timeout_seconds, config.limits) == (1.5, Limits(5, 6, 7))


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("model_config_file", "", "names no model"),
        ("model_config_file", "\n{", "2:1"),
        ("model_config_file", model_list(entry(), entry()), "more than once"),
        ("model_config_file", model_list(entry("")), "needs a name"),
        ("model_config_file", model_list('name: "m" base_path: "gs://b/m"'), "absolute"),
        ("model_config_file", model_list('name: "m" base_path: "/m"'), "model_platform"),
        ("model_config_file", model_list(entry("m", "logging_config {}")), "logging_config"),
        (
            "model_config_file",
            model_list(entry("m", 'version_labels { key: "a" value: 1 }')),
            "--allow_version_labels_for_unavailable_models",
        ),
        ("batching_parameters_file", "max_batch_size {}", "max_batch_size must be from 1"),
        ("batching_parameters_file", "allowed_batch_sizes: 8", "end at max_batch_size"),
        ("batching_parameters_file", "enable_large_batch_splitting {}", "large_batch_splitting"),
        ("monitoring_config_file", 'prometheus_config { path: "m" }', "begin with /"),
        ("monitoring_config_file", "prometheus_config { enable: true }", "--rest_api_port"),
    ],
)
def test_a_file_that_cannot_be_honoured_is_refused(flag, name, text, complaint):
    words = ["--model_base_path=absent", "--enable_batching", flag(name, text)]
    assert complaint in refusal("serve", *words)


def test_flags_that_need_others(flag):
    assert "--model_base_path or --model_config_file" in refusal("serve")
    assert "needs --enable_batching" in refusal("serve", flag("batching_parameters_file", ""))


@pytest.mark.parametrize(
    "words", ["--ssl_config_file=x", "--num_load_threads 2", "--enable_profiler"]
)
def test_an_unsupported_stock_flag_is_refused_by_name(words):
    status, _, error = run_command("serve", "--model_base_path=absent", *words.split())
    assert status == 2
    assert f"{re.match('[-a-z_]+', words)[0]} is a flag of tensorflow_model_server" in error


def test_the_command_serves_logs_no_user_text_and_stops_on_sigterm(tmp_path, publish, monkeypatch):
    publish(tmp_path / "export" / "1", 2)
    with socket.socket() as reserved:  # bound but not listening, which keeps the port for us
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        flags = f"--model_name=m --model_base_path export --port 0 --rest_api_port {port}"
        command = [sys.executable, "-m", "keras_attention", "serve", *flags.split()]
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            try:
                use_and_stop(process, f"127.0.0.1:{port}")
            finally:
                process.kill()


def reflected_methods(address):
    """Worth asking only of another process, where the tests' imports cannot fill a gap."""
    with grpc.insecure_channel(address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        pool = DescriptorPool(database)
        services = [pool.FindServiceByName(name) for name in database.get_services()]
    return {method.name for service in services for method in service.methods}


def use_and_stop(process, rest):
    of_tensorflow_2_20 = "WARNING: All log messages|.* MLIR V1 optimization pass is not enabled"
    first = next(x for x in process.stderr if not re.match(of_tensorflow_2_20, x))
    assert first == "loaded m version 1\n"
    announced = re.fullmatch(r"serving gRPC on (127.0.0.1:\d+)\n", process.stderr.readline())
    assert process.stderr.readline() == f"serving REST and a page on http://{rest}\n"
    assert {"Predict", "GetModelStatus", "Check"} <= reflected_methods(announced[1])
    with Client(announced[1], "m") as client:
        assert client.predict({"x": [1, 2]})["y"].tolist() == [2, 4]
        with pytest.raises(InvalidRequestError, match="private"):
            client.predict({"text": ["private"]}, signature="parse")
    reply = fetch(rest, "/v1/models/m:predict", {"signature_name": "parse", "inputs": ["private"]})
    assert "private" in reply.json["error"]
    process.send_signal(signal.SIGTERM)
    assert process.wait(120) == 0
    assert process.stderr.read() == "stopping once the requests under way are answered\n"
