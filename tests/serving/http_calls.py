"""Plain HTTP, which sends paths and bodies exactly as they are given."""

import contextlib
import json
from http.client import HTTPConnection, HTTPMessage
from typing import NamedTuple


class Reply(NamedTuple):
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body.decode(errors="surrogateescape"))


def fetch(address, path, body=None, *, method=None, headers=()):
    """GET, or POST if there is a body: bytes, or a value to send as JSON."""
    if body is not None and not isinstance(body, bytes):
        body = json.dumps(body).encode()
    with contextlib.closing(HTTPConnection(address, timeout=120)) as connection:
        connection.request(method or ("GET" if body is None else "POST"), path, body, dict(headers))
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
