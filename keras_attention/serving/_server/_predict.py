"""Reading a `PredictRequest` for a model, for callers and for warm-up alike."""

from typing import Any

import numpy as np

from keras_attention.serving import _tensor_proto
from keras_attention.serving._errors import InvalidRequestError
from keras_attention.serving._server._config import Limits
from keras_attention.serving._server._saved_model import SavedModel, with_defaults


def signature_name(request: Any) -> str:
    return request.model_spec.signature_name or "serving_default"


def read_inputs(model: SavedModel, request: Any, limits: Limits) -> dict[str, np.ndarray]:
    """The inputs to run. Nothing is unpacked until all of the request is checked."""
    signature = model.signature(signature_name(request))
    _check_types(request.inputs, signature)
    _check_size(request.inputs, limits)
    inputs = {name: _tensor_proto.decode(tensor) for name, tensor in request.inputs.items()}
    return with_defaults(signature, inputs)  # here already, so that a batch can count their rows


def _check_types(inputs: Any, signature: Any) -> None:
    """TF Serving casts nothing, whereas Python's session would."""
    for name, info in signature.inputs.items():
        if name in inputs and inputs[name].dtype != info.dtype:
            wanted, given = map(_tensor_proto.dtype_name, (info.dtype, inputs[name].dtype))
            raise InvalidRequestError(f"input {name!r} must be {wanted}, but is {given}")


def _check_size(inputs: Any, limits: Limits) -> None:
    for name, tensor in inputs.items():
        shape = _tensor_proto.shape_of(tensor)
        if shape and shape[0] > limits.max_rows:
            raise InvalidRequestError(
                f"input {name!r} has {shape[0]} rows; this server takes {limits.max_rows} at most"
            )
    size = sum(map(_tensor_proto.unpacked_bytes, inputs.values()))
    if size > limits.max_bytes:
        raise InvalidRequestError(
            f"the inputs unpack to {size} bytes; this server takes {limits.max_bytes} at most"
        )
