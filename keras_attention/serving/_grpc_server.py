"""The service on a gRPC port."""

import contextlib
import logging
import os
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc

from keras_attention.errors import InputError
from keras_attention.serving._config import ServerConfig
from keras_attention.serving._errors import ServingError
from keras_attention.serving._service import Service

_log = logging.getLogger(__name__)
_MAX_ERROR_BYTES = 1024  # the text travels in a header, and clients refuse long ones
_NO_DEADLINE_SECONDS = 1e9  # gRPC reports the lack of a deadline as one centuries away


@contextlib.contextmanager
def listen(service: Service, config: ServerConfig) -> Iterator[str]:
    """Answer calls, and give the address. Leaving refuses new calls and finishes the others."""
    workers = ThreadPoolExecutor(4 * (os.cpu_count() or 1), thread_name_prefix="serve")
    options = {
        "grpc.so_reuseport": 0,  # or a second server would silently share the port
        "grpc.max_receive_message_length": min(config.limits.max_bytes, 2**31 - 1),
    }
    server = grpc.server(workers, options=list(options.items()))
    servicer = _Servicer(service)
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(servicer, server)
    model_service_pb2_grpc.add_ModelServiceServicer_to_server(servicer, server)
    host = f"[{config.host.strip('[]')}]" if ":" in config.host else config.host
    try:
        port = server.add_insecure_port(f"{host}:{config.port}")
    except RuntimeError:
        raise InputError(
            f"cannot listen on {host}:{config.port}: "
            "the port is in use or reserved, or the host is not this machine"
        ) from None
    server.start()
    try:
        yield f"{host}:{port}"
    finally:
        server.stop(config.drain_seconds).wait()
        workers.shutdown(wait=False, cancel_futures=True)


class _Servicer:
    def __init__(self, service: Service) -> None:
        self._service = service

    def Predict(self, request: Any, context: grpc.ServicerContext) -> Any:
        remaining = context.time_remaining()
        timeout = remaining if remaining is not None and remaining < _NO_DEADLINE_SECONDS else None
        with _errors_as_status(context):
            return self._service.predict(request, timeout)

    def GetModelMetadata(self, request: Any, context: grpc.ServicerContext) -> Any:
        with _errors_as_status(context):
            return self._service.metadata(request)

    def GetModelStatus(self, request: Any, context: grpc.ServicerContext) -> Any:
        with _errors_as_status(context):
            return self._service.status(request)

    def _refuse(self, request: Any, context: grpc.ServicerContext) -> None:
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "this call needs tensorflow_model_server")

    Classify = Regress = MultiInference = HandleReloadConfigRequest = _refuse


@contextlib.contextmanager
def _errors_as_status(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except ServingError as error:
        context.abort(error.code, _shorten(str(error)))
    except Exception as error:
        # The message is left out, because it may quote the request.
        frames = "".join(traceback.format_tb(error.__traceback__))
        _log.error("a request failed with %s\n%s", type(error).__name__, frames)
        context.abort(grpc.StatusCode.INTERNAL, "the server failed; its log says where")


def _shorten(message: str) -> str:
    encoded = message.encode(errors="replace")
    if len(encoded) <= _MAX_ERROR_BYTES:
        return encoded.decode()
    return encoded[:_MAX_ERROR_BYTES].decode(errors="ignore") + "... (truncated)"
