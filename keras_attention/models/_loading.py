"""Opening `.keras` files."""

import os
import zipfile
from pathlib import Path
from typing import Any

import keras

from keras_attention.errors import InputError


def load_model(filepath: str | os.PathLike[str], **options: Any) -> keras.Model:
    """`keras.saving.load_model`, with every class of this package known.

    Args:
        filepath: A `.keras` file.
        **options: Those of `keras.saving.load_model`, such as `compile`.
    """
    path = Path(filepath)
    if path.suffix == ".keras" and not path.is_dir():
        with path.open("rb") as stream:  # Keras reports a damaged file as a missing one
            if not zipfile.is_zipfile(stream):
                raise InputError(f"{path} is damaged, or is not a .keras file.")
    return keras.saving.load_model(filepath, **options)
