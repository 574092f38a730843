"""Seeded damage to good requests must give an answer or a refusal, and never a fault."""

import gzip
import json
import random
from collections import Counter

import grpc
import pytest
from google.protobuf.message import DecodeError
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.serving.http_calls import fetch
from tests.serving.models import ECHOED

ROUNDS = pytest.mark.parametrize(
    ("seed", "rounds"), [(0, 600), pytest.param(1, 4000, marks=pytest.mark.slow)]
)
ODD_VALUES = [
    *(None, True, 0, -1, 255, 2**63, 2**64, 10**400, 0.5, 1e39, float("nan"), float("inf")),
    *("", "é", "\ud800", "\udcff", "\0", {}, [], {"b64": "/w=="}, {"b64": "é"}, {"b64": 1}),
]
GOOD_VALUES = {"bool": True, "string": "a", "pair": {"n": 1, "s_bytes": {"b64": "YQ=="}}}
SPLINTERS = [b"[" * 5000, b"9" * 5000, b"\xff" * 9, b"\\u", b"\0", b"1e999", b'"', b"{", b"\x80"]
PATH_PARTS = [
    "/",
    ":",
    "%",
    "%ff",
    "%00",
    "%2f",
    "?",
    "#",
    "..",
    "/versions/",
    "/labels/",
    "9" * 30,
]
SIZES = [0, 1, 1, 1, 2, 2, 3, -1, 1025, 2**31, 2**62, -(2**63)]
# By signature, the number of its DataType and the list that holds its values.
LISTS = {
    "float16": (19, "half_val"),
    "float32": (1, "float_val"),
    "int8": (6, "int_val"),
    "int64": (9, "int64_val"),
    "bool": (10, "bool_val"),
    "string": (7, "string_val"),
}


def damage_value(value, rng):
    if rng.random() < 0.08:
        return rng.choice([*ODD_VALUES, [value], {"x": value}])
    if isinstance(value, list):
        return [damage_value(item, rng) for item in value]
    if isinstance(value, dict):
        return {key: damage_value(item, rng) for key, item in value.items()}
    return value


def damage_bytes(data, rng):
    while rng.random() < 0.3:
        at = rng.randrange(len(data) + 1)
        piece = rng.choice(SPLINTERS) if rng.random() < 0.3 else rng.randbytes(1)
        data = data[:at] + piece + data[at + rng.choice([0, 1, 1, 50]) :]
    return data


@ROUNDS
def test_rest(server, seed, rounds):
    rng, statuses = random.Random(seed), Counter()
    for _ in range(rounds):
        signature = rng.choice([*ECHOED, "pair"])
        data = GOOD_VALUES.get(signature, 1)
        for _ in range(rng.randrange(3)):
            data = [data] * rng.randrange(1, 4)
        value = {"signature_name": signature, rng.choice(["instances", "inputs"]): data}
        body, headers = damage_bytes(json.dumps(damage_value(value, rng)).encode(), rng), {}
        if rng.random() < 0.1:
            body = damage_bytes(gzip.compress(body, mtime=0), rng)
            headers["Content-Encoding"] = "gzip"
        suffix = "".join(rng.choices(PATH_PARTS, k=2)) if rng.random() < 0.1 else ""
        reply = fetch(server.rest, f"/v1/models/echo{suffix}:predict", body, headers=headers)
        assert reply.status in (200, 400, 404, 501), (suffix, body)
        assert ("error" in reply.json) == (reply.status != 200)
        statuses[reply.status] += 1
    assert min(statuses[200], statuses[400]) > rounds / 10


def damaged_request(rng):
    signature = rng.choice(list(LISTS))
    dtype, field = LISTS[signature]
    tensor = {
        "dtype": dtype if rng.random() < 0.9 else rng.randrange(-1, 130),
        "tensor_shape": {"dim": [{"size": s} for s in rng.choices(SIZES, k=rng.randrange(4))]},
    }
    if rng.random() < 0.3:
        tensor["tensor_content"] = rng.randbytes(rng.choice([1, 2, 4, 8]))
    else:
        values = {"string": [b"", b"\xff"], "bool": [True]}.get(signature, [1, -1, 2**31 - 1])
        tensor[field] = rng.choices(values, k=rng.randrange(3))
    spec = {"name": "echo", "signature_name": signature}
    request = PredictRequest(model_spec=spec, inputs={"x": TensorProto(**tensor)})
    try:
        return PredictRequest.FromString(damage_bytes(request.SerializeToString(), rng))
    except DecodeError:
        return request


@ROUNDS
def test_tensors(server, seed, rounds):
    rng, codes = random.Random(seed), Counter()
    with grpc.insecure_channel(server.grpc, [("grpc.max_receive_message_length", -1)]) as channel:
        predict = PredictionServiceStub(channel).Predict
        for _ in range(rounds):
            request = damaged_request(rng)
            code = predict.future(request, timeout=120).code().name
            assert code in ("OK", "INVALID_ARGUMENT", "FAILED_PRECONDITION", "NOT_FOUND"), request
            codes[code] += 1
    assert min(codes["OK"], codes["INVALID_ARGUMENT"]) > rounds / 10
