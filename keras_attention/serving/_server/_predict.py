"""Reading a `PredictRequest` for a model, for callers and for warm-up alike."""

import math
from typing import Any

import numpy as np

from keras_attention.serving import _tensor_proto
from keras_attention.serving._errors import InvalidRequestError
from keras_attention.serving._server._config import Limits
from keras_attention.serving._server._saved_model import SavedModel, check_filter, with_defaults


def signature_name(request: Any) -> str:
    return request.model_spec.signature_name or "serving_default"


def read_inputs(model: SavedModel, request: Any, limits: Limits) -> dict[str, np.ndarray]:
    """The inputs to run. Nothing is unpacked until all of the request is checked."""
    signature = model.signature(signature_name(request))
    _check_types(request.inputs, signature)
    check_filter(signature, request.output_filter)
    _check_size(request.inputs, limits, model.is_translator)
    inputs = {name: _tensor_proto.decode(tensor) for name, tensor in request.inputs.items()}
    if model.is_translator:
        inputs = {name: texts.ravel() for name, texts in inputs.items()}
    return with_defaults(signature, inputs)  # here already, so that a batch can count their rows


def _check_types(inputs: Any, signature: Any) -> None:
    """TF Serving casts nothing, whereas Python's session would."""
    for name, info in signature.inputs.items():
        if name in inputs and inputs[name].dtype != info.dtype:
            wanted, given = map(_tensor_proto.dtype_name, (info.dtype, inputs[name].dtype))
            raise InvalidRequestError(f"input {name!r} must be {wanted}, but is {given}")


def _check_size(inputs: Any, limits: Limits, flattened: bool) -> None:
    """A translator flattens its inputs, so each text is a row, whatever the shape."""
    for name, tensor in inputs.items():
        shape = _tensor_proto.shape_of(tensor)
        if (rows := math.prod(shape if flattened else shape[:1])) > limits.max_rows:
            raise InvalidRequestError(
                f"input {name!r} has {rows} rows; this server takes {limits.max_rows} at most"
            )
    size = sum(map(_tensor_proto.unpacked_bytes, inputs.values()))
    if size > limits.max_bytes:
        raise InvalidRequestError(
            f"the inputs unpack to {size} bytes; this server takes {limits.max_bytes} at most"
        )
