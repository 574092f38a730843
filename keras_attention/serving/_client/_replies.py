"""What a server says about a model, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_attention.serving import _tensor_proto
from keras_attention.serving._client import _messages

_STATES = {10: "START", 20: "LOADING", 30: "AVAILABLE", 40: "UNLOADING", 50: "END"}


@dataclass(frozen=True)
class TensorSpec:
    """One input or output.

    `dtype` is `object` for strings, and None for a type that NumPy lacks. In `shape`, None is an
    axis of any size; a shape of None has any number of axes.
    """

    dtype: np.dtype | None
    shape: tuple[int | None, ...] | None


@dataclass(frozen=True)
class Signature:
    """The inputs and outputs of one signature, by name."""

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]


@dataclass(frozen=True)
class ModelMetadata:
    """The version that answers, and its signatures by name."""

    version: int
    signatures: Mapping[str, Signature]


@dataclass(frozen=True)
class VersionStatus:
    """`state` is START, LOADING, AVAILABLE, UNLOADING or END. `error` says why a load failed."""

    version: int
    state: str
    error: str = ""


def read_metadata(reply: Any) -> ModelMetadata:
    listed = _messages.SignatureDefMap.FromString(reply.metadata["signature_def"].value)
    signatures = {
        name: Signature(_read_specs(signature.inputs), _read_specs(signature.outputs))
        for name, signature in sorted(listed.signature_def.items())
        if name != "__saved_model_init_op"
    }
    return ModelMetadata(reply.model_spec.version.value, signatures)


def read_statuses(reply: Any) -> list[VersionStatus]:
    return [
        VersionStatus(item.version, _STATES.get(item.state, "UNKNOWN"), item.status.error_message)
        for item in reply.model_version_status
    ]


def _read_specs(infos: Any) -> dict[str, TensorSpec]:
    return {
        name: TensorSpec(_tensor_proto.DTYPES.get(info.dtype), _read_shape(info.tensor_shape))
        for name, info in sorted(infos.items())
    }


def _read_shape(shape: Any) -> tuple[int | None, ...] | None:
    if shape.unknown_rank:
        return None
    return tuple(None if dim.size < 0 else dim.size for dim in shape.dim)
