"""Serve exports over gRPC and REST, as tensorflow_model_server does.

The highest numbered directory in the base path is served. When a higher one appears it is loaded,
warmed up and swapped in. A broken version is passed over. SIGTERM and Ctrl-C stop the
server once the requests under way are answered.

examples:
  keras-attention serve --model_name ende --model_base_path export/ende --rest_api_port 8501
"""

import argparse
import contextlib
import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_attention._backend.startup import load_tensorflow
from keras_attention.errors import InputError
from keras_attention.serving._server._config import Batching, Limits, ModelConfig, ServerConfig

# A request needs Python a dozen times. Beside a busy thread, it would wait 5 ms for each.
_TURN_SECONDS = 0.0005
_UNSUPPORTED_STOCK_FLAGS = """
    enable_per_model_batching_parameters enable_profiler enable_serialization_as_tensor_content
    enable_signature_method_name_check flush_filesystem_caches grpc_channel_arguments
    grpc_socket_path load_retry_interval_micros max_num_load_retries
    mixed_precision model_config_file_poll_wait_seconds num_load_threads
    num_request_iterations_for_warmup num_unload_threads per_process_gpu_memory_fraction
    platform_config_file prefer_tflite_model remove_unused_fields_from_bundle_metagraph
    rest_api_enable_cors_support rest_api_num_threads saved_model_tags ssl_config_file
    tensorflow_session_config_file tensorflow_session_parallelism thread_pool_factory_config_file
    use_alts_credentials xla_cpu_compilation_enabled xla_gpu_compilation_enabled
"""


class _Refuse(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *arguments: Any, **options: Any) -> None:
        parser.error(f"--{self.dest} is a flag of tensorflow_model_server that this server lacks")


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


def _local_path(text: str) -> Path:
    if "://" in text:
        raise argparse.ArgumentTypeError("must be on this machine; copy the export here first")
    return Path(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def number(name: str, kind: Callable[[str], int], default: float, text: str) -> None:
        text += " (default: %(default)s)"
        group.add_argument(name, type=kind, default=default, metavar="N", help=text)

    def switch(name: str, default: bool, text: str) -> None:
        text += f" (default: {str(default).lower()})"
        group.add_argument(
            name, type=_boolean, nargs="?", const=True, default=default, metavar="BOOL", help=text
        )

    def file(name: str, text: str) -> None:
        group.add_argument(name, type=Path, metavar="FILE", help=text)

    group = parser.add_argument_group("models")
    group.add_argument(
        "--model_name",
        default="default",
        metavar="NAME",
        help="the name that clients ask for (default: %(default)s)",
    )
    group.add_argument(
        "--model_base_path",
        type=_local_path,
        metavar="BASE",
        help="the directory that holds the numbered versions",
    )
    file("--model_config_file", "several models, version policies and labels; wins over BASE")
    switch(
        "--allow_version_labels_for_unavailable_models",
        False,
        "needed to start with version labels",
    )
    number(
        "--file_system_poll_wait_seconds",
        _integer(0),
        ServerConfig.poll_seconds,
        "how often to look for new versions; 0 looks only once",
    )
    switch(
        "--enable_model_warmup",
        ServerConfig.warm_up,
        "replay a version's warm-up requests before it goes live",
    )

    group = parser.add_argument_group("requests")
    number("--port", _integer(0, 65535), ServerConfig.port, "the gRPC port; 0 picks a free one")
    number("--rest_api_port", _integer(0, 65535), 0, "the port for REST and the page; 0 is off")
    number(
        "--rest_api_timeout_in_ms",
        _integer(1),
        ServerConfig.rest_timeout_seconds * 1000,
        "the deadline of each REST request",
    )
    number(
        "--grpc_max_threads",
        _integer(1),
        Limits.max_pending,
        "the most predictions waiting or running, REST ones included; further ones get UNAVAILABLE",
    )
    switch("--enable_batching", False, "join waiting requests into one run")
    file("--batching_parameters_file", "batch size, waiting time, queue length and threads")
    file("--monitoring_config_file", "turns on Prometheus metrics, on the REST port")
    switch("--enable_grpc_healthcheck_service", ServerConfig.health, "answer gRPC health checks")
    number(
        "--tensorflow_intra_op_parallelism",
        _integer(0),
        0,
        "the threads that share one operation; 0 is one for each core, or 1 below four cores",
    )
    number(
        "--tensorflow_inter_op_parallelism",
        _integer(0),
        0,
        "how many operations run at once; 0 gives each run a thread of its own",
    )
    for name in _UNSUPPORTED_STOCK_FLAGS.split():
        group.add_argument(f"--{name}", action=_Refuse, nargs="?", help=argparse.SUPPRESS)

    group = parser.add_argument_group("flags that tensorflow_model_server lacks")
    group.add_argument(
        "--host",
        default=ServerConfig.host,
        help="the address to listen on; 0.0.0.0 lets in anyone who can reach this machine "
        "(default: %(default)s)",
    )
    number(
        "--max_request_bytes",
        _integer(1),
        Limits.max_bytes,
        "the largest request, counted after unpacking",
    )
    number("--max_request_rows", _integer(1), Limits.max_rows, "the most rows in one request")


def _models(arguments: argparse.Namespace) -> list[ModelConfig]:
    from keras_attention.serving._server._config_files import read_models

    if not arguments.model_config_file:
        if not arguments.model_base_path:
            raise InputError("give --model_base_path or --model_config_file")
        return [ModelConfig(arguments.model_name, arguments.model_base_path.absolute())]
    models = read_models(arguments.model_config_file)
    allowed = arguments.allow_version_labels_for_unavailable_models
    if any(model.labels for model in models) and not allowed:
        raise InputError(
            "to start with version_labels, add --allow_version_labels_for_unavailable_models, "
            "which tensorflow_model_server needs too"
        )
    return models


def _config(arguments: argparse.Namespace) -> ServerConfig:
    from keras_attention.serving._server._config_files import read_batching, read_metrics_path

    batching = Batching() if arguments.enable_batching else None
    if arguments.batching_parameters_file:
        if not batching:
            raise InputError("--batching_parameters_file needs --enable_batching")
        batching = read_batching(arguments.batching_parameters_file)
    monitoring = arguments.monitoring_config_file
    metrics_path = read_metrics_path(monitoring) if monitoring else None
    if metrics_path and not arguments.rest_api_port:
        raise InputError("metrics are served on the REST port, so give --rest_api_port")
    return ServerConfig(
        models=_models(arguments),
        host=arguments.host,
        port=arguments.port,
        rest_port=arguments.rest_api_port or None,
        rest_timeout_seconds=arguments.rest_api_timeout_in_ms / 1000,
        poll_seconds=arguments.file_system_poll_wait_seconds,
        warm_up=arguments.enable_model_warmup,
        health=arguments.enable_grpc_healthcheck_service,
        batching=batching,
        metrics_path=metrics_path,
        limits=Limits(
            arguments.max_request_bytes, arguments.max_request_rows, arguments.grpc_max_threads
        ),
    )


def run(arguments: argparse.Namespace) -> None:
    for kind in ("intra", "inter"):
        if threads := getattr(arguments, f"tensorflow_{kind}_op_parallelism"):
            os.environ[f"TF_NUM_{kind.upper()}OP_THREADS"] = str(threads)
    config = _config(arguments)
    load_tensorflow(for_keras=False)
    from keras_attention.serving._server._running import serve

    gc.freeze()  # so that the collection after a swap passes over TensorFlow's own objects
    sys.setswitchinterval(_TURN_SECONDS)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt), serve(config):
            while True:
                time.sleep(1)  # waking lets Python see a signal that reached another thread
    finally:
        signal.signal(signal.SIGTERM, previous)
