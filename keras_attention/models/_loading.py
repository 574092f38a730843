"""Opening `.keras` files."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import keras

from keras_attention._storage import files, formats
from keras_attention.errors import InputError

_OUR_CLASSES = "keras_attention>"


def load_model(filepath: str | os.PathLike[str], **options: Any) -> keras.Model:
    """`keras.saving.load_model`, with every class of this package known.

    A damaged file, or one from a later release with a newer format, raises an `InputError`.

    Args:
        filepath: A `.keras` file.
        **options: Those of `keras.saving.load_model`, such as `compile`.
    """
    path = Path(filepath)
    if path.suffix == ".keras" and not path.is_dir() and not files.is_url(path):
        _check_file(path)
    return keras.saving.load_model(filepath, **options)


def _check_file(path: Path) -> None:
    """Keras reports a cut file as a missing one, and loads weights without their checksum."""

    def check_object(item: dict[str, Any]) -> dict[str, Any]:
        name = item.get("registered_name")
        if isinstance(name, str) and name.startswith(_OUR_CLASSES):
            formats.require_readable(path, item["config"].get("format_version", 1))
            if keras.saving.get_registered_object(name) is None:
                raise InputError(
                    f"{path} holds a {name.removeprefix(_OUR_CLASSES)}, which needs a later "
                    "release of keras-attention-layers, or Keras's TensorFlow backend and "
                    "tensorflow-text."
                )
        return item

    with path.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                json.loads(archive.read("config.json"), object_hook=check_object)
                whole = archive.testzip() is None
        except (zipfile.BadZipFile, zlib.error, json.JSONDecodeError, KeyError, EOFError, OSError):
            whole = False
    if not whole:
        raise InputError(f"{path} is damaged, or is not a .keras file.")
