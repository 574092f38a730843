"""Loading TensorFlow without its start-up messages."""

import os
import sys


def load_tensorflow() -> None:
    """Import TensorFlow quietly. Call this before importing anything that needs it."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # TensorFlow's warnings can quote a user's text, and a parent that imported it passes on "1".
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Some lines are written before the log level is read, so the descriptor itself is diverted.
    sys.stderr.flush()
    standard_error, sink = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 2)
    try:
        import tensorflow as tf

        tf.get_logger().setLevel("ERROR")
        tf.config.list_physical_devices()  # probing for GPUs is noisy too
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
        os.close(sink)
