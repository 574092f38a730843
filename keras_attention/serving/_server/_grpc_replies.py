"""A `PredictResponse` as bytes. Protobuf would take large tensors a Python float at a time."""

import numpy as np
from tensorflow.core.framework import tensor_pb2
from tensorflow_serving.apis import model_pb2, predict_pb2

from keras_attention.serving import _tensor_proto
from keras_attention.serving._tensor_proto import Arrays

_OUTPUTS = predict_pb2.PredictResponse.OUTPUTS_FIELD_NUMBER
_KEY, _VALUE = 1, 2  # the fields of a map's entry
# On the wire, these two lists are their values' little-endian bytes.
_RAW_LISTS = {
    np.dtype("<f4"): tensor_pb2.TensorProto.FLOAT_VAL_FIELD_NUMBER,
    np.dtype("<f8"): tensor_pb2.TensorProto.DOUBLE_VAL_FIELD_NUMBER,
}
_VALUES_AT_ONCE = 2**16  # other threads get their turn between two copies


def serialize(spec: model_pb2.ModelSpec, outputs: Arrays) -> bytes:
    """With the typed lists, as the stock server answers. It empties `outputs`, to free them."""
    parts = [predict_pb2.PredictResponse(model_spec=spec).SerializeToString()]
    for name in list(outputs):
        entry = [*_field(_KEY, [name.encode()]), *_field(_VALUE, _tensor(outputs.pop(name)))]
        parts += _field(_OUTPUTS, entry)
    return b"".join(parts)


def _tensor(array: np.ndarray) -> list[bytes]:
    """Messages that follow each other are read as one, with their lists joined."""
    tensor, flat = tensor_pb2.TensorProto(), array.ravel()
    _tensor_proto.describe(array, tensor)
    parts = [tensor.SerializeToString()]
    blocks = (flat[at : at + _VALUES_AT_ONCE] for at in range(0, flat.size, _VALUES_AT_ONCE))
    if array.dtype in _RAW_LISTS:
        return parts + _field(_RAW_LISTS[array.dtype], [block.tobytes() for block in blocks])
    for block in blocks:
        tensor = tensor_pb2.TensorProto()
        _tensor_proto.extend(block, tensor)
        parts.append(tensor.SerializeToString())
    return parts


def _field(number: int, content: list[bytes]) -> list[bytes]:
    """A tag, the content's length as a varint, and the content."""
    head, length = [number << 3 | 2], sum(map(len, content))
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*head, length]), *content]
