"""A prediction's outputs as JSON, in parts.

A large reply is never whole in memory, and other threads get their turn between its parts.
"""

import base64
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import orjson

from keras_attention.serving._errors import InvalidRequestError
from keras_attention.serving._server._json_tensors import DTYPES, RAW

_VALUES_AT_ONCE = 2**13


def write_outputs(outputs: Mapping[str, np.ndarray], in_rows: bool) -> Iterator[bytes]:
    """What cannot be written is refused by this call, before the first part."""
    for name, array in outputs.items():
        if array.dtype != object and array.dtype.name not in DTYPES:
            raise InvalidRequestError(
                f"output {name!r} is {array.dtype}, which only gRPC can carry"
            )
    counts = {array.shape[:1] for array in outputs.values()}
    if in_rows and (len(counts) != 1 or counts == {()}):
        raise InvalidRequestError(
            "the outputs cannot be split into rows; send 'inputs' instead of 'instances'"
        )
    if len(outputs) == 1:
        data = _tensor(*next(iter(outputs.items())))
    elif in_rows:
        rows = ({n: x[at, ...] for n, x in outputs.items()} for at in range(counts.pop()[0]))
        data = _joined(b"[", map(_object, rows), b"]")
    else:
        data = _object(outputs)
    return _joined(b'{"predictions":' if in_rows else b'{"outputs":', [data], b"}\n")


def _joined(opening: bytes, items: Iterable[Iterable[bytes]], closing: bytes) -> Iterator[bytes]:
    yield opening
    for number, item in enumerate(items):
        if number:
            yield b","
        yield from item
    yield closing


def _object(tensors: Mapping[str, np.ndarray]) -> Iterator[bytes]:
    members = (itertools.chain([orjson.dumps(n) + b":"], _tensor(n, x)) for n, x in tensors.items())
    return _joined(b"{", members, b"}")


def _tensor(name: str, array: np.ndarray) -> Iterator[bytes]:
    if array.size <= _VALUES_AT_ONCE:
        yield _dump(name, array)
    elif step := _VALUES_AT_ONCE // (array.size // len(array)):
        blocks = ([_dump(name, array[at : at + step])[1:-1]] for at in range(0, len(array), step))
        yield from _joined(b"[", blocks, b"]")
    else:
        yield from _joined(b"[", (_tensor(name, row) for row in array), b"]")


def _dump(name: str, array: np.ndarray) -> bytes:
    if array.dtype == object:
        text = json.dumps(
            array.tolist(),
            ensure_ascii=False,
            separators=(",", ":"),
            default=_as_base64 if name.endswith("_bytes") else lambda x: x.decode(errors=RAW),
        )
        return text.encode(errors=RAW)
    # A float32 gets the shortest digits that read back: 0.1, not 0.10000000149.
    wrapped = np.ascontiguousarray(array[None])  # orjson takes no array of rank 0
    written = orjson.dumps(wrapped, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    if array.dtype.kind != "f" or (finite := np.isfinite(array)).all():
        return written
    # It writes null where TF Serving has NaN or Infinity.
    return written.replace(b"null", b"%b") % tuple(
        json.dumps(x).encode() for x in array[~finite].tolist()
    )


def _as_base64(value: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(value).decode()}
