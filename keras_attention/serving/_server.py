"""The embedded server, from loading its models to freeing them."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_attention.serving import _grpc_server
from keras_attention.serving._config import ModelConfig, ServerConfig
from keras_attention.serving._registry import ServedModel
from keras_attention.serving._saved_model import SavedModel
from keras_attention.serving._service import Service
from keras_attention.serving._warmup import load_warm

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def serve(config: ServerConfig) -> Iterator[str]:
    """Serve on other threads, and give the gRPC address. Leaving drains the server.

    The port opens only once every model is ready, so an open port means a usable server.
    """
    load = load_warm if config.warm_up else SavedModel
    models = [ServedModel(model, load) for model in config.models]
    with contextlib.ExitStack() as stack:
        for model in models:
            stack.callback(model.close)
            model.start()
        if config.poll_seconds:
            stack.enter_context(_polling(models, config.poll_seconds))
        address = stack.enter_context(_grpc_server.listen(Service(models, config.limits), config))
        stack.callback(_log.info, "stopping once the requests under way are answered")
        _log.info("serving gRPC on %s", address)
        yield address


def serve_in_background(
    name: str, base_path: str | os.PathLike[str]
) -> contextlib.AbstractContextManager[str]:
    """Serve one model on a free loopback port: `with serve_in_background(...) as address`."""
    return serve(ServerConfig([ModelConfig(name, Path(base_path).absolute())], port=0))


@contextlib.contextmanager
def _polling(models: Sequence[ServedModel], seconds: float) -> Iterator[None]:
    stop = threading.Event()

    def poll() -> None:
        while not stop.wait(seconds):
            for model in models:
                model.refresh()

    thread = threading.Thread(target=poll, name="serve-poll", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
