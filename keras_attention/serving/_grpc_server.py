"""The service on a gRPC port."""

import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from tensorflow_serving.apis import (
    model_service_pb2,
    model_service_pb2_grpc,
    prediction_service_pb2,
    prediction_service_pb2_grpc,
)

from keras_attention.serving import _transport
from keras_attention.serving._config import ServerConfig
from keras_attention.serving._scheduler import Caller
from keras_attention.serving._service import Service

_NO_DEADLINE_SECONDS = 1e9  # gRPC reports the lack of a deadline as one centuries away
# Reflection describes only what is imported, and the stubs do not import these two modules.
_SERVICES = {
    **model_service_pb2.DESCRIPTOR.services_by_name,
    **prediction_service_pb2.DESCRIPTOR.services_by_name,
}


@contextlib.contextmanager
def listen(service: Service, config: ServerConfig) -> Iterator[str]:
    """Answer calls, and give the address. Leaving refuses new calls and finishes the others."""
    workers = _transport.request_threads(config.limits)
    options = {
        "grpc.so_reuseport": 0,  # or a second server would silently share the port
        "grpc.max_receive_message_length": min(config.limits.max_bytes, 2**31 - 1),
    }
    server = grpc.server(workers, options=list(options.items()))
    servicer = _Servicer(service)
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(servicer, server)
    model_service_pb2_grpc.add_ModelServiceServicer_to_server(servicer, server)
    names = [descriptor.full_name for descriptor in _SERVICES.values()]
    checker = health.HealthServicer()
    if config.health:
        for name in ("", *_SERVICES, *names):  # TF Serving knows the bare names
            checker.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checker, server)
        names.append(health.SERVICE_NAME)
    reflection.enable_server_reflection([*names, reflection.SERVICE_NAME], server)
    try:
        port = server.add_insecure_port(_transport.address(config.host, config.port))
    except RuntimeError:
        raise _transport.cannot_listen(config.host, config.port) from None
    server.start()
    try:
        yield _transport.address(config.host, port)
    finally:
        checker.enter_graceful_shutdown()
        server.stop(config.drain_seconds).wait()
        workers.shutdown(wait=False, cancel_futures=True)


class _Servicer:
    def __init__(self, service: Service) -> None:
        self._service = service

    def Predict(self, request: Any, context: grpc.ServicerContext) -> Any:
        remaining = context.time_remaining()
        if remaining is None or remaining > _NO_DEADLINE_SECONDS:
            remaining = math.inf
        caller = Caller(time.monotonic() + remaining, context.is_active)
        with _errors_as_status(context):
            return self._service.predict(request, caller)

    def GetModelMetadata(self, request: Any, context: grpc.ServicerContext) -> Any:
        with _errors_as_status(context):
            return self._service.metadata(request)

    def GetModelStatus(self, request: Any, context: grpc.ServicerContext) -> Any:
        with _errors_as_status(context):
            return self._service.status(request)

    def _refuse(self, request: Any, context: grpc.ServicerContext) -> None:
        context.abort(*_transport.status_of(_transport.unimplemented()))

    Classify = Regress = MultiInference = HandleReloadConfigRequest = _refuse


@contextlib.contextmanager
def _errors_as_status(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        context.abort(*_transport.status_of(error))
