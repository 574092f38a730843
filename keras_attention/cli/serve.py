"""Serve an export over gRPC, as tensorflow_model_server does.

The highest numbered directory in the base path is served. When a higher one appears it is loaded,
warmed up and swapped in; if it is broken, the old one carries on. SIGTERM and Ctrl-C stop the
server once the requests under way are answered.
"""

import argparse
import contextlib
import signal
import time
from collections.abc import Callable
from pathlib import Path

from keras_attention.cli._startup import load_tensorflow
from keras_attention.serving._config import Limits, ModelConfig, ServerConfig


def _integer(low: int, high: int = 2**31 - 1) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}")
        return int(text)

    return integer


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError("must be true or false")
    return text.lower() in ("true", "1")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model_name",
        default="default",
        metavar="NAME",
        help="the name that clients ask for (default: %(default)s)",
    )
    parser.add_argument(
        "--model_base_path",
        type=Path,
        required=True,
        metavar="BASE",
        help="the directory that holds the numbered versions",
    )
    parser.add_argument(
        "--port",
        type=_integer(0, 65535),
        default=ServerConfig.port,
        help="the gRPC port; 0 picks a free one (default: %(default)s)",
    )
    parser.add_argument(
        "--file_system_poll_wait_seconds",
        type=_integer(0),
        default=ServerConfig.poll_seconds,
        metavar="N",
        help="how often to look for new versions; 0 looks only once (default: %(default)s)",
    )
    parser.add_argument(
        "--enable_model_warmup",
        type=_boolean,
        nargs="?",
        const=True,
        default=ServerConfig.warm_up,
        metavar="BOOL",
        help="replay a version's warm-up requests before it goes live (default: true)",
    )
    own = parser.add_argument_group("flags that tensorflow_model_server lacks")
    own.add_argument(
        "--host",
        default=ServerConfig.host,
        help="the address to listen on; 0.0.0.0 lets in anyone who can reach this machine "
        "(default: %(default)s)",
    )
    own.add_argument(
        "--max_request_bytes",
        type=_integer(1),
        default=Limits.max_bytes,
        metavar="N",
        help="the largest request, counted after unpacking (default: %(default)s)",
    )
    own.add_argument(
        "--max_request_rows",
        type=_integer(1),
        default=Limits.max_rows,
        metavar="N",
        help="the most rows in one request (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> None:
    config = ServerConfig(
        models=[ModelConfig(arguments.model_name, arguments.model_base_path.absolute())],
        host=arguments.host,
        port=arguments.port,
        poll_seconds=arguments.file_system_poll_wait_seconds,
        warm_up=arguments.enable_model_warmup,
        limits=Limits(arguments.max_request_bytes, arguments.max_request_rows),
    )
    load_tensorflow()
    from keras_attention.serving._server import serve

    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt), serve(config):
            while True:
                time.sleep(1)  # waking lets Python see a signal that reached another thread
    finally:
        signal.signal(signal.SIGTERM, previous)
