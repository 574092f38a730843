"""Overload, draining and metrics, over both ports."""

import contextlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from keras_attention.serving import Client, ServingError
from keras_attention.serving._server import _grpc_port
from keras_attention.serving._server._config import Batching, Limits, ModelConfig, ServerConfig
from keras_attention.serving._server._metrics import Metrics
from keras_attention.serving._server._running import serve
from keras_attention.serving._server._saved_model import SavedModel
from tests.serving.http_calls import fetch
from tests.serving.models import predict_request, write_warmup


@pytest.fixture
def held(monkeypatch):
    """Each run releases `arrived`, and then waits for `go`."""
    held = SimpleNamespace(arrived=threading.Semaphore(0), go=threading.Event())
    original = SavedModel.run

    def run(*arguments, **options):
        held.arrived.release()
        assert held.go.wait(120)
        return original(*arguments, **options)

    monkeypatch.setattr(SavedModel, "run", run)
    yield held
    held.go.set()


def serving(base, **settings):
    patient = {"rest_timeout_seconds": 240, "drain_seconds": 240}
    return serve(ServerConfig([ModelConfig("m", base)], port=0, rest_port=0, **patient, **settings))


def over_grpc(addresses, request=None):
    with grpc.insecure_channel(addresses.grpc) as channel:
        predict = PredictionServiceStub(channel).Predict
        return predict.future(request or predict_request(x=[1.0])).code().name


def over_rest(addresses, name="m"):
    return fetch(addresses.rest, f"/v1/models/{name}:predict", {"inputs": [1]}).status


def hold_one_of_each(pool, addresses, held):
    futures = [pool.submit(call, addresses) for call in (over_grpc, over_rest)]
    assert held.arrived.acquire(timeout=120) and held.arrived.acquire(timeout=120)
    return futures


def test_overload_is_refused_at_once_while_probes_are_answered(base, held):
    with serving(base, limits=Limits(max_pending=2)) as addresses, ThreadPoolExecutor(2) as pool:
        futures = hold_one_of_each(pool, addresses, held)
        assert (over_grpc(addresses), over_rest(addresses)) == ("UNAVAILABLE", 503)
        assert fetch(addresses.rest, "/v1/models/m").status == 200
        held.go.set()
        assert [future.result() for future in futures] == ["OK", 200]
        assert (over_grpc(addresses), over_rest(addresses)) == ("OK", 200)


def test_unfinished_uploads_are_limited_too(base):
    head = b"POST /v1/models/m:predict HTTP/1.1\r\nHost: a\r\nContent-Length: 14\r\n"
    with serving(base, limits=Limits(max_pending=1)) as addresses:
        host, port = addresses.rest.split(":")
        with socket.create_connection((host, int(port)), timeout=120) as upload:
            upload.sendall(head + b"Expect: 100-continue\r\n\r\n")
            assert b" 100 " in upload.recv(1000)
            assert over_rest(addresses) == 503
            assert fetch(addresses.rest, "/v1/models/m").status == 200
            upload.sendall(b'{"inputs":[1]}')
            assert b" 200 " in upload.recv(1000)
        assert over_rest(addresses) == 200


def test_stopping_closes_both_ports_and_finishes_the_requests_under_way(base, held):
    with ThreadPoolExecutor(3) as pool, contextlib.ExitStack() as stack:
        addresses = stack.enter_context(serving(base))
        futures = hold_one_of_each(pool, addresses, held)
        host, port = addresses.rest.split(":")
        upload = socket.create_connection((host, int(port)), timeout=120)
        upload.sendall(
            b"POST /v1/models/m:predict HTTP/1.1\r\n"
            b"Host: m\r\nContent-Length: 15\r\nExpect: 100-continue\r\n\r\n"
        )
        assert b"100 Continue" in upload.recv(100)
        stopped = pool.submit(stack.pop_all().close)
        while over_grpc(addresses, predict_request("unknown")) == "FAILED_PRECONDITION":
            time.sleep(0.01)
        with contextlib.suppress(ConnectionError):
            while over_rest(addresses, "unknown"):
                time.sleep(0.01)
        held.go.set()
        assert [future.result() for future in futures] == ["OK", 200]
        with upload:
            upload.sendall(b'{"inputs": [1]}')
            assert b"200 OK" in upload.recv(100)
        stopped.result()


def test_a_busy_server_pauses_in_its_stop_to_refuse_calls_with_a_status_that_is_retried(
    base, monkeypatch
):
    answers = []
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: answers.append(over_grpc(ports)))
    monkeypatch.setattr(_grpc_port, "time", clock)
    with serving(base) as ports:
        answers.append(over_grpc(ports))
    assert answers == ["OK", "UNAVAILABLE"]


def test_a_health_watch_does_not_hold_up_the_stop(base):
    with (
        ThreadPoolExecutor(1) as pool,
        contextlib.ExitStack() as stack,
        grpc.insecure_channel(stack.enter_context(serving(base)).grpc) as channel,
    ):
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        pool.submit(stack.pop_all().close).result(timeout=60)


def test_the_rest_port_is_named_as_such_to_a_grpc_client(server):
    with Client(server.rest, retries=0) as client, pytest.raises(ServingError, match="REST port"):
        client.status()


def samples(text):
    """By name and label values. The parser appends `_total` to counters, unlike Prometheus."""
    return {
        (sample.name.removeprefix(":tensorflow:serving:"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics_have_the_stock_names(tmp_path, publish):
    request = predict_request(x=[1.0, 2.0, 3.0])
    request.output_filter.append("y")
    write_warmup(publish(tmp_path / "1", 2), [request, request])
    batching = Batching(4, allowed_batch_sizes=(4,))
    with serving(tmp_path, batching=batching, metrics_path="/metrics") as addresses:
        assert over_grpc(addresses, request) == over_grpc(addresses, request) == "OK"
        assert over_rest(addresses) == 400  # its output `total` is a scalar
        assert over_rest(addresses, "private") == 404
        text = fetch(addresses.rest, "/metrics").body.decode()
    assert '\n:tensorflow:serving:request_count{model_name="m",status="OK"} 2\n' in text
    assert "private" not in text
    expected = {
        ("request_count_total", "m", "FAILED_PRECONDITION"): 1,
        ("request_count_total", "", "NOT_FOUND"): 1,
        ("request_latency_count", "m", "Predict", "GRPC"): 2,
        ("runtime_latency_count", "m", "Predict", "TF1"): 2,
        ("model_warmup_records_read_total", str(tmp_path / "1"), "OK"): 2,
        ("batching_session:queuing_latency_count",): 3,
        ("batching_session:wrapped_run_count_total",): 3,
        ("batching_session:input_batch_size_sum",): 3 + 3 + 1,
        ("batching_session:processed_batch_size_sum",): 3 * 4,
        ("batching_session:padding_size_sum",): 1 + 1 + 3,
    }
    found = samples(text)
    assert {key: found.get(key) for key in expected} == expected


def test_latencies_are_microseconds_in_cumulative_buckets_and_labels_are_escaped():
    metrics, label = Metrics(), 'a"b\\c\nd'
    for seconds in (9e-6, 20e-6, 1e6):
        metrics.latency("t", seconds, model_name=label)
    buckets = {key[1:]: count for key, count in samples(metrics.text()).items() if len(key) == 3}
    assert len(buckets) == 34
    assert [buckets[label, edge] for edge in ("10", "18", "32.4", "+Inf")] == [1, 1, 2, 3]
