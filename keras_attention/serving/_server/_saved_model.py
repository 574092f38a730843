"""One SavedModel, loaded and run in a session as TF Serving does it."""

import functools
import importlib.util
import math
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from grpc import StatusCode

from keras_attention.errors import InputError
from keras_attention.serving._errors import (
    InvalidRequestError,
    code_numbered,
    error_for,
    unknown_signature,
)

_INIT_OP = "__saved_model_init_op"  # listed among the signatures, but not one to call


class SavedModel:
    """A loaded version directory, which several threads may run at once.

    Unlike `tf.saved_model.load`, a session reads models of any age, frees its memory when closed,
    and can be given a deadline. `signatures` maps names to `SignatureDef` messages.
    """

    def __init__(self, version_dir: str | os.PathLike[str]) -> None:
        _register_text_ops()
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        config.gpu_options.allow_growth = True
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        try:
            with self._session.graph.as_default():
                meta_graph = tf.compat.v1.saved_model.load(
                    self._session, [tf.saved_model.SERVING], os.fspath(version_dir)
                )
            self.signatures: Mapping[str, Any] = {
                # Copies, because a part of a message keeps the whole graph in memory.
                name: type(signature).FromString(signature.SerializeToString())
                for name, signature in meta_graph.signature_def.items()
            }
            self._accept_any_shape()
        except Exception as error:  # damaged files raise errors of many types
            self.close()
            reason = _message(error).strip().partition("\n")[0]
            raise InputError(f"cannot load the SavedModel in {version_dir}: {reason}") from error

    def _accept_any_shape(self) -> None:
        """Leave it to the graph to judge shapes, as the C++ session in TF Serving does.

        Python's `Session.run` first compares each value with its tensor's `get_shape()`.
        """
        for signature in self.signatures.values():
            for info in signature.inputs.values():
                if info.name:
                    tensor = self._session.graph.get_tensor_by_name(info.name)
                    tensor.get_shape = lambda: tf.TensorShape(None)

    def signature(self, name: str) -> Any:
        """The `SignatureDef` to run under this name."""
        if name not in self.signatures or name == _INIT_OP:
            raise unknown_signature(name, self.signatures.keys() - {_INIT_OP})
        signature = self.signatures[name]
        if not all(info.name for info in (*signature.inputs.values(), *signature.outputs.values())):
            raise error_for(
                StatusCode.UNIMPLEMENTED, f"signature {name!r} has sparse or ragged tensors"
            )
        return signature

    def run(
        self,
        inputs: Mapping[str, np.ndarray],
        signature: str = "serving_default",
        *,
        outputs: Sequence[str] = (),
        timeout: float | None = None,
    ) -> dict[str, np.ndarray]:
        """Compute `outputs`, or all of them. Strings are object arrays of bytes.

        Any failure is a `ServingError`, with the code that TF Serving would give.
        """
        definition = self.signature(signature)
        feeds = {definition.inputs[n].name: x for n, x in with_defaults(definition, inputs).items()}
        fetches = _fetches(definition, outputs)
        options = None
        if timeout is not None:  # to TensorFlow, 0 means no limit
            options = tf.compat.v1.RunOptions(timeout_in_ms=max(math.ceil(timeout * 1000), 1))
        try:
            results = self._session.run(fetches, feeds, options=options)
        except tf.errors.OpError as error:
            raise error_for(code_numbered(error.error_code), _message(error)) from error
        return {
            name: np.asarray(value, object if isinstance(value, bytes) else None)
            for name, value in results.items()
        }

    def close(self) -> None:
        """Free the model, and cancel any run that is under way."""
        self._session.close()


@functools.cache
def _register_text_ops() -> None:
    """The stock server has them too. Importing `tensorflow_text` would import Keras."""
    package = importlib.util.find_spec("tensorflow_text")
    assert package and package.origin
    libraries = sorted(Path(package.origin).parent.glob("python/*/_*.so"))
    for library in libraries:
        tf.load_op_library(str(library))
    if not libraries:  # a release that keeps them elsewhere
        importlib.import_module(package.name)


def with_defaults(signature: Any, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A value for each of the signature's inputs, and for nothing else."""
    left_out = signature.defaults.keys() - inputs.keys()
    values = {**inputs, **{name: tf.make_ndarray(signature.defaults[name]) for name in left_out}}
    if values.keys() != set(signature.inputs):
        raise InvalidRequestError(
            f"the signature's inputs are {_listed(signature.inputs)}, but got {_listed(inputs)}"
        )
    return values


def _fetches(signature: Any, outputs: Sequence[str]) -> dict[str, str]:
    if len(set(outputs)) < len(outputs) or not set(outputs) <= set(signature.outputs):
        raise InvalidRequestError(
            f"the output filter may name each of {_listed(signature.outputs)} once, "
            f"but is {_listed(outputs)}"
        )
    return {name: signature.outputs[name].name for name in outputs or signature.outputs}


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(repr, sorted(names))) or "none"


def _message(error: BaseException) -> str:
    """The runtime's own words, without the stack traces that Python wraps around them."""
    while isinstance(error.__context__, tf.errors.OpError):
        error = error.__context__
    return error.message if isinstance(error, tf.errors.OpError) else str(error)
