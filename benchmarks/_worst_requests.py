"""The costliest requests that the server's default limits let in, and sending them over REST."""

import contextlib
import http.client
import itertools
import json
from typing import NamedTuple

from _server_process import MODEL

from keras_attention.serving._server._config import Limits

PREDICT = f"/v1/models/{MODEL}:predict"
SIGNATURES = ("serving_default", "detailed", "score")
SHORT = "A dog runs."
# About 1,000 tokens with no full stop, so that it stays one segment.
LONG = " ".join(
    f"A man in a red shirt is standing near a wall and looks at the {thing}"
    for thing in itertools.islice(itertools.cycle(["sky", "road", "water"]), 62)
)
RUNAWAY = "鱻" * 340  # each byte is a token, and a model that never saw them does not stop


class Request(NamedTuple):
    name: str
    signature: str
    texts: list[str]

    @property
    def inputs(self):
        names = ["source", "target"] if self.signature == "score" else ["text"]
        return dict.fromkeys(names, self.texts)

    def body(self):
        content = {"signature_name": self.signature, "inputs": self.inputs}
        return json.dumps(content, ensure_ascii=False).encode()


def worst_requests(most_rows=Limits.max_rows):
    """For each signature. The middling ones are as large as an export answers."""
    for signature in SIGNATURES:
        room = (Limits.max_bytes - 2**16) // (2 if signature == "score" else 1)
        shapes = {
            "1 runaway": [RUNAWAY],
            "1 long, 7 short": [LONG] + [SHORT] * 7,
            "1 long, 255 short": [LONG] + [SHORT] * 255,
            "1 long, 1,023 short": [LONG] + [SHORT] * 1023,
            "14 long": [LONG] * 14,
            "64 runaways": [RUNAWAY] * 64,
            "120 long": [LONG] * 120,
            "1,024 of 100 tokens": [LONG[: len(LONG) // 10]] * 1024,
            "1,024 of 25 sentences": [" ".join([SHORT] * 25)] * 1024,
            "1,024 of 2 KB of punctuation": ["<a>.," * 400] * 1024,
            "1,024 long": [LONG] * 1024,
            "16 MB in 1 text": ["a " * (room // 2)],
            "16 MB in 1,024 texts": ["a " * (room // 2048)] * 1024,
        }
        for name, texts in shapes.items():
            if len(texts) <= most_rows:
                yield Request(name, signature, texts)


def post(server, body, seconds):
    """The status and the size of the reply. It hangs up after `seconds` of silence."""
    connection = http.client.HTTPConnection("127.0.0.1", server.rest_port, seconds)
    with contextlib.closing(connection):
        connection.request("POST", PREDICT, body)
        reply = connection.getresponse()
        return reply.status, sum(map(len, iter(lambda: reply.read(2**20), b"")))
