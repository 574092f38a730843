"""Writing one numbered version of a SavedModel, as TensorFlow Serving wants it."""

import contextlib
import errno
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_attention._core.graphs import layer_paths
from keras_attention._core.tensors import Nest, Tensor
from keras_attention._storage import files, formats, scratch
from keras_attention.errors import InputError


class SignatureFunction(NamedTuple):
    function: Callable[..., dict[str, Tensor]]
    inputs: Sequence[tf.TensorSpec]
    example: Sequence[np.ndarray]
    """The warm-up request: one array for each input."""


def require_tensorflow_backend() -> None:
    if keras.config.backend() != "tensorflow":
        raise InputError(
            f"This needs Keras's TensorFlow backend, not {keras.config.backend()}. Save the model "
            "as a .keras file, and load that with KERAS_BACKEND=tensorflow."
        )


def write_version(
    tracked: Sequence[Any], signatures: Mapping[str, SignatureFunction], base: Path
) -> Path:
    if files.local(base).exists() and not base.is_dir():
        raise InputError(f"{base} is a file. An export needs a directory to keep its versions in.")
    with _without_cudnn(tracked):
        return _write_version(tracked, signatures, base)


@contextlib.contextmanager
def _without_cudnn(tracked: Sequence[Any]) -> Iterator[None]:
    """Beside a GPU, Keras's RNNs would trace operations that no server without one can load."""
    layers = {x for part in tracked if isinstance(part, keras.Layer) for x in layer_paths(part)}
    with contextlib.ExitStack() as stack:
        for layer in layers:
            if hasattr(layer, "use_cudnn"):
                stack.callback(setattr, layer, "use_cudnn", layer.use_cudnn)
                layer.use_cudnn = False
        yield


def _write_version(
    tracked: Sequence[Any], signatures: Mapping[str, SignatureFunction], base: Path
) -> Path:
    archive = keras.export.ExportArchive()
    for resource in tracked:
        archive.track(resource)
    for name, signature in signatures.items():
        endpoint = _traced_once(signature)
        _try_example(name, endpoint, signature)
        archive.add_endpoint(name, endpoint, signature.inputs)
    with files.naming(base), scratch.draft_in(base, "version") as draft:
        try:
            with warnings.catch_warnings():  # saving also traces each layer alone, which never runs
                warnings.filterwarnings("ignore", ".*does not support masking")
                archive.write_out(str(draft), verbose=False)
            _write_warm_up(draft / formats.EXPORT_WARM_UP, signatures)
        except tf.errors.OpError as error:
            raise OSError(errno.EIO, error.message.splitlines()[0], str(base)) from None
        formats.mark_export(draft)
        files.flush_to_disk(draft)
        return _publish(draft, base)


def _traced_once(signature: SignatureFunction) -> Callable[..., Nest]:
    """Saving traces an endpoint anew, which then costs one call and not the whole graph."""
    function = tf.function(signature.function, autograph=False)
    concrete = function.get_concrete_function(*signature.inputs)
    return lambda *inputs: concrete(*inputs)


def _example_tensors(signature: SignatureFunction) -> dict[str, Tensor]:
    return {
        spec.name: tf.constant(array if spec.dtype == tf.string else array.astype(spec.dtype.name))
        for spec, array in zip(signature.inputs, signature.example, strict=True)
    }


def _try_example(name: str, endpoint: Callable[..., Nest], signature: SignatureFunction) -> None:
    """A warm-up request that fails would make the server refuse the whole version."""
    try:
        endpoint(*_example_tensors(signature).values())
    except (tf.errors.OpError, TypeError) as error:
        raise InputError(
            f"The warm-up request for {name!r} fails. Pass inputs that the model accepts as "
            f"`example`. The cause: {error}"
        ) from error


def _write_warm_up(path: Path, signatures: Mapping[str, SignatureFunction]) -> None:
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for name, signature in signatures.items():
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.signature_name = name
            for input_name, tensor in _example_tensors(signature).items():
                request.inputs[input_name].CopyFrom(tf.make_tensor_proto(tensor.numpy()))
            writer.write(log.SerializeToString())


def _publish(draft: Path, base: Path) -> Path:
    """Rename `draft` to the next version, even if another export is doing the same."""
    while True:
        taken = [formats.version_number(child.name) or 0 for child in base.iterdir()]
        version = base / str(max(taken, default=0) + 1)
        try:
            return draft.rename(version)
        except OSError:
            if not version.exists():
                raise
