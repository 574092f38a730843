import shutil
import socket
import subprocess
import sys

import grpc
import numpy as np
import pytest
import tensorflow as tf

from keras_attention import serving
from keras_attention.errors import InputError
from keras_attention.serving import Client, TensorSpec, VersionStatus
from tests.serving.fake_server import FakeServer
from tests.support.shared import ROOT


@pytest.fixture
def server():
    with FakeServer().running() as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.address, "m", batch_size=2, retries=2) as client:
        yield client


@pytest.fixture
def dead_socket():
    """A port of our own that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved


def address_of(reserved):
    return f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.filterwarnings("error")
def test_long_lists_go_in_batches_and_keep_their_order(server, client):
    assert client.translate(iter(["a", "", "ü", "d\0", "e"])) == ["A", "", "Ü", "D\0", "E"]
    assert client.translate([]) == []
    assert [len(r.inputs["text"].string_val) for r in server.requests] == [2, 2, 1]


def test_truncation_warns_once_on_the_callers_line(client):
    with pytest.warns(serving.TruncationWarning, match="2 of 5 .* index 3") as caught:
        client.translate(["a", "b", "c", "d" * 11, "e" * 11])
    assert [warning.filename for warning in caught] == [__file__]


def test_a_bare_string_is_refused(client):
    with pytest.raises(InputError, match=r"translate\(\[text\]\)"):
        client.translate("A dog runs.")


def test_inputs_take_the_signatures_types(server, client):
    inputs = {"x": np.array([[0.5, 2]]), "ids": [[1, -2]], "words": np.array(["é", ""])}
    outputs = client.predict(inputs, signature="other", outputs=["x"])
    assert {name: (array.dtype.name, array.tolist()) for name, array in outputs.items()} == {
        "x": ("float32", [[0.5, 2]]),
        "ids": ("int32", [[1, -2]]),
        "words": ("object", [b"\xc3\xa9", b""]),
    }
    assert server.requests[-1].model_spec.signature_name == "other"
    assert server.requests[-1].output_filter == ["x"]


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ({"ids": [1.5]}, "must be int32, but is float64"),
        ({"ids": [2**31]}, "outside the range of int32"),
        ({"x": ["1"]}, "must be float32, but is text"),
        ({"x": [[1], [2, 3]]}, "differ in length"),
        ({"words": ["a", None]}, "holds NoneType"),
        ({"words": ["\ud800"]}, "surrogate"),
        ({"y": [1]}, r"no input is named 'y'; there are \['ids', 'words', 'x'\]"),
    ],
)
def test_no_cast_changes_what_values_mean(client, inputs, complaint):
    with pytest.raises(serving.InvalidRequestError, match=complaint):
        client.predict(inputs)


def test_types_are_remembered_until_a_new_version_refuses_them(server, client):
    client.predict({"x": [1]})
    client.predict({"x": [1]})
    assert len(server.requests) == 3
    server.types["x"], server.faults = "DT_DOUBLE", ["INVALID_ARGUMENT"]
    assert client.predict({"x": [1]})["x"].dtype == "float64"


def test_a_reply_may_exceed_grpcs_default_limit(client, monkeypatch):
    monkeypatch.setattr(tf, "make_ndarray", lambda tensor: np.ones(2**21, "float32"))
    assert client.predict({"x": [1]})["x"].sum() == 2**21


def test_metadata_and_status(client):
    metadata = client.metadata()
    assert (metadata.version, list(metadata.signatures)) == (7, ["other", "serving_default"])
    assert metadata.signatures["other"].inputs["ids"] == TensorSpec(np.dtype("int32"), (None, 2))
    assert metadata.signatures["other"].outputs == {"x": TensorSpec(None, None)}
    assert client.status() == [
        VersionStatus(8, "END", "no variables"),
        VersionStatus(7, "AVAILABLE"),
    ]


@pytest.mark.parametrize(
    ("options", "field"),
    [({}, None), ({"version": 0}, "version"), ({"label": "stable"}, "version_label")],
)
def test_a_version_or_a_label_reaches_the_server(server, options, field):
    with Client(server.address, "m", **options) as client:
        client.translate(["a"])
    spec = server.requests[0].model_spec
    assert (spec.name, spec.WhichOneof("version_choice")) == ("m", field)


def test_unavailable_is_retried_so_many_times(server, client):
    server.faults = ["UNAVAILABLE"] * 5
    with pytest.raises(serving.UnavailableError, match="a planned fault"):
        client.translate(["a"])
    assert len(server.requests) == 3
    assert client.translate(["a"]) == ["A"]


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("INVALID_ARGUMENT", serving.InvalidRequestError),
        ("NOT_FOUND", serving.ModelNotFoundError),
        ("DEADLINE_EXCEEDED", serving.DeadlineExceededError),
        ("RESOURCE_EXHAUSTED", serving.ServingError),
    ],
)
def test_other_faults_are_typed_and_not_retried(server, client, code, kind):
    server.faults = [code]
    with pytest.raises(kind, match=server.address) as caught:
        client.translate(["a"])
    assert caught.value.code.name == code


def test_the_deadline_reaches_the_server(server, client):
    client.translate(["a"], timeout=5000)
    assert 4000 < server.time_remaining < 5100


def test_a_silent_server_runs_into_the_deadline(dead_socket):
    dead_socket.listen()
    with (
        Client(address_of(dead_socket), timeout=0.1) as client,
        pytest.raises(serving.DeadlineExceededError, match=r"within 0\.1 s"),
    ):
        client.status()


def test_waiting_outlasts_start_up_but_not_a_refusal(server, client):
    server.faults = ["UNAVAILABLE", "NOT_FOUND"]
    client.wait_until_ready()
    assert len(server.requests) == 3
    server.faults = ["INVALID_ARGUMENT"]
    with pytest.raises(serving.InvalidRequestError):
        client.wait_until_ready()


def test_waiting_in_vain_says_why(dead_socket):
    with (
        Client(address_of(dead_socket)) as client,
        pytest.raises(serving.DeadlineExceededError, match=r"not ready .* connection refused"),
    ):
        client.wait_until_ready(0.5)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_and_call_metadata(tmp_path):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key "
        "-out certificate -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    key, certificate = ((tmp_path / name).read_bytes() for name in ("key", "certificate"))
    with FakeServer().running(grpc.ssl_server_credentials([(key, certificate)])) as server:
        trusting, headers = grpc.ssl_channel_credentials(certificate), {"Authorization": "Bearer x"}
        with Client(server.address, credentials=trusting, call_metadata=headers) as client:
            assert client.translate(["a"]) == ["A"]
        assert server.headers["authorization"] == "Bearer x"
        with (
            Client(server.address, credentials=grpc.ssl_channel_credentials(), retries=0) as client,
            pytest.raises(serving.UnavailableError, match="TLS handshake failed"),
        ):
            client.status()


def test_a_server_that_is_down_is_one_line_and_loads_no_tensorflow(dead_socket):
    address = address_of(dead_socket)
    program = f"""
import sys
from keras_attention.errors import KerasAttentionError
from keras_attention.serving import Client
try:
    Client({address!r}).translate(["a"])
except KerasAttentionError as error:
    print(error, [name for name in sys.modules if name.startswith(("tensorflow", "keras."))])
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    message = f"cannot reach a server at {address}: connection refused; is it running?"
    assert (done.stdout, done.stderr) == (f"{message} []\n", "")
