"""Writing SavedModels that TensorFlow Serving can load."""

import errno
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_attention import _files
from keras_attention._tensors import Nest, Tensor
from keras_attention.errors import InputError

__all__ = ["export_model"]

_WARM_UP_FILE = Path("assets.extra", "tf_serving_warmup_requests")
_WARM_UP_LENGTH = 8


class _Signature(NamedTuple):
    function: Callable[..., dict[str, Tensor]]
    inputs: Sequence[tf.TensorSpec]
    example: Sequence[np.ndarray]
    """The warm-up request: one array for each input."""


def export_model(
    model: keras.Model, base_path: str | os.PathLike[str], *, example: Nest = None
) -> Path:
    """Write `model` as the next version under `base_path`: `1`, then the highest number plus 1.

    The version appears whole or not at all, so a running server can watch `base_path`. Its
    `serving_default` signature has the model's own input names. Outputs are named after their
    layers, or by their keys if the model returns a dict.

    Args:
        model: A functional or `Sequential` model.
        base_path: What a server is given as `--model_base_path`.
        example: A batch of inputs for the warm-up request, shaped as for `predict`. By default it
            is made of ones, with 8 steps where a length is unknown.

    Returns:
        The new version's directory.
    """
    _require_tensorflow_backend()
    if not getattr(model, "built", False) or not getattr(model, "inputs", None):
        raise InputError(
            "`export_model` needs a functional model, or a `Sequential` one that starts with "
            f"`keras.Input`. For a `Translator`, use its `export`. Received: {model!r}"
        )
    structure = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    inputs = keras.tree.flatten(structure)
    names = list(structure) if isinstance(structure, dict) else None
    if names is None or len(names) != len(inputs):
        names = [x.name for x in inputs]
    else:
        names = keras.tree.flatten({name: name for name in names})
    specs = [
        tf.TensorSpec((None, *x.shape[1:]), x.dtype, name)
        for x, name in zip(inputs, names, strict=True)
    ]

    def serve(*tensors: Tensor) -> dict[str, Tensor]:
        arguments = keras.tree.pack_sequence_as(structure, tensors)
        return _name_outputs(model, model(arguments, training=False))

    arrays = map(_ones, specs) if example is None else map(np.asarray, _as_list(example, specs))
    signature = _Signature(serve, specs, list(arrays))
    return _write_version([model], {"serving_default": signature}, Path(base_path))


def _require_tensorflow_backend() -> None:
    if keras.config.backend() != "tensorflow":
        raise InputError(
            f"This needs Keras's TensorFlow backend, not {keras.config.backend()}. Save the model "
            "as a .keras file, and load that with KERAS_BACKEND=tensorflow."
        )


def _as_list(example: Nest, specs: Sequence[tf.TensorSpec]) -> list[Any]:
    if isinstance(example, Mapping):
        return [example[spec.name] for spec in specs]
    return [example] if len(specs) == 1 else list(example)


def _ones(spec: tf.TensorSpec) -> np.ndarray:
    shape = [1, *(_WARM_UP_LENGTH if size is None else size for size in spec.shape[1:])]
    return np.full(shape, "a", object) if spec.dtype == tf.string else np.ones(shape)


def _name_outputs(model: keras.Model, outputs: Nest) -> dict[str, Tensor]:
    if isinstance(outputs, dict):
        paths, tensors = zip(*keras.tree.flatten_with_path(outputs), strict=True)
        names = ["_".join(map(str, path)) for path in paths]
    else:
        tensors = keras.tree.flatten(outputs)
        layers = model.layers[-1:] if isinstance(model, keras.Sequential) else None
        names = [layers[0].name] * len(tensors) if layers else list(model.output_names)
    # A layer with several outputs lends its name to the first, and numbers the rest.
    names = [
        f"{name}_{count}" if (count := names[:at].count(name)) else name
        for at, name in enumerate(names)
    ]
    # TF Serving's REST API cannot write 16-bit floats.
    return {
        name: tf.cast(x, tf.float32) if x.dtype in (tf.float16, tf.bfloat16) else x
        for name, x in zip(names, tensors, strict=True)
    }


def _write_version(
    tracked: Sequence[Any], signatures: Mapping[str, _Signature], base: Path
) -> Path:
    if base.exists() and not base.is_dir():
        raise InputError(f"{base} is a file. An export needs a directory to keep its versions in.")
    archive = keras.export.ExportArchive()
    for resource in tracked:
        archive.track(resource)
    for name, signature in signatures.items():
        _try_example(
            name, archive.add_endpoint(name, signature.function, signature.inputs), signature
        )
    with _files.scratch_beside(base / "version") as draft:
        try:
            archive.write_out(str(draft), verbose=False)
            _write_warm_up(draft / _WARM_UP_FILE, signatures)
        except tf.errors.OpError as error:
            raise OSError(errno.EIO, error.message.splitlines()[0], str(base)) from None
        _files.flush_to_disk(draft)
        return _publish(draft, base)


def _example_tensors(signature: _Signature) -> dict[str, Tensor]:
    return {
        spec.name: tf.constant(array if spec.dtype == tf.string else array.astype(spec.dtype.name))
        for spec, array in zip(signature.inputs, signature.example, strict=True)
    }


def _try_example(name: str, endpoint: Callable[..., Nest], signature: _Signature) -> None:
    """A warm-up request that fails would make the server refuse the whole version."""
    endpoint.get_concrete_function()  # type: ignore[attr-defined]
    try:
        endpoint(*_example_tensors(signature).values())
    except (tf.errors.OpError, TypeError) as error:
        raise InputError(
            f"The warm-up request for {name!r} fails. Pass inputs that the model accepts as "
            f"`example`. The cause: {error}"
        ) from error


def _write_warm_up(path: Path, signatures: Mapping[str, _Signature]) -> None:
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
        taken = [int(child.name) for child in base.iterdir() if child.name.isdecimal()]
        version = base / str(max(taken, default=0) + 1)
        try:
            return draft.rename(version)
        except OSError:
            if not version.exists():
                raise
