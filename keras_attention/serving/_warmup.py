"""Replaying a version's recorded requests, so that it goes live fast and known to work."""

import itertools
import sys
from pathlib import Path

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from keras_attention.errors import InputError
from keras_attention.serving._config import Limits
from keras_attention.serving._errors import ServingError
from keras_attention.serving._predict import run_request
from keras_attention.serving._saved_model import SavedModel

_FILE = "assets.extra/tf_serving_warmup_requests"
_MAX_RECORDS = 1000
_UNLIMITED = Limits(sys.maxsize, sys.maxsize)  # the file is as trusted as the model beside it
# Valid in the file, but they warm up calls that this server does not offer.
_SKIPPED_KINDS = ("classify_log", "regress_log", "multi_inference_log")


def load_warm(version_dir: Path) -> SavedModel:
    """Load a version and replay its warm-up file, if it has one. Any fault fails the load."""
    model, path = SavedModel(version_dir), version_dir / _FILE
    try:
        if path.exists():
            _replay(model, path)
    except BaseException:
        model.close()
        raise
    return model


def _replay(model: SavedModel, path: Path) -> None:
    try:
        records = tf.compat.v1.io.tf_record_iterator(str(path))
        logs = [PredictionLog.FromString(r) for r in itertools.islice(records, _MAX_RECORDS + 1)]
    except (tf.errors.OpError, DecodeError) as error:
        raise InputError(f"{path} is not a TFRecord file of PredictionLog messages") from error
    if len(logs) > _MAX_RECORDS:
        raise InputError(f"{path} holds more than {_MAX_RECORDS} requests")
    for number, log in enumerate(logs, 1):
        kind = log.WhichOneof("log_type")
        if kind in _SKIPPED_KINDS:
            continue
        if kind != "predict_log":
            raise InputError(f"record {number} of {path} is not a request that can be replayed")
        try:
            run_request(model, log.predict_log.request, _UNLIMITED)
        except ServingError as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"request {number} of {path} failed: {reason}") from error
