"""Keeping a command's memory level, however many lines it translates."""

import os


def keep_none_for_each_shape() -> None:
    """Call this before TensorFlow is loaded.

    On newer CPUs, TensorFlow multiplies with oneDNN, which generates a kernel for each batch size
    and source length. Every thread keeps up to 1,024 of them, hundreds of megabytes, and no setting
    lowers that number.
    """
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
