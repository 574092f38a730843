"""What the gRPC and REST ports have in common."""

import logging
import traceback
from concurrent.futures import ThreadPoolExecutor

from grpc import StatusCode

from keras_attention.errors import InputError
from keras_attention.serving._errors import ServingError
from keras_attention.serving._server._config import Limits

_log = logging.getLogger(__name__)
_MAX_ERROR_BYTES = 1024  # over gRPC the text travels in a header, and clients refuse long ones
_SPARE_THREADS = 16


def request_threads(limits: Limits) -> ThreadPoolExecutor:
    """More threads than predictions can hold, so that refusals and probes never wait for one."""
    return ThreadPoolExecutor(limits.max_pending + _SPARE_THREADS, thread_name_prefix="serve")


def address(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def cannot_listen(host: str, port: int) -> InputError:
    return InputError(
        f"cannot listen on {address(host, port)}: "
        "the port is in use or reserved, or the host is not this machine"
    )


def unimplemented() -> ServingError:
    return ServingError("this call needs tensorflow_model_server", StatusCode.UNIMPLEMENTED)


def status_of(error: Exception) -> tuple[StatusCode, str]:
    """What to tell the caller. A fault of our own is logged."""
    if not isinstance(error, ServingError):
        # The message is left out, because it may quote the request.
        frames = "".join(traceback.format_tb(error.__traceback__))
        _log.error("a request failed with %s\n%s", type(error).__name__, frames)
        return StatusCode.INTERNAL, "the server failed; its log says where"
    encoded = str(error).encode(errors="replace")
    ending = "... (truncated)" if len(encoded) > _MAX_ERROR_BYTES else ""
    return error.code, encoded[:_MAX_ERROR_BYTES].decode(errors="ignore") + ending
