import shutil

import pytest

from keras_attention.serving._server._config import ModelConfig, ServerConfig
from keras_attention.serving._server._running import serve
from tests.serving.models import save_echo, save_model


@pytest.fixture(scope="session")
def publish(tmp_path_factory):
    """`publish(directory, factor)` puts a model in place by atomic rename."""
    originals = tmp_path_factory.mktemp("originals")

    def publish(directory, factor):
        original = originals / str(factor)
        if not original.exists():
            save_model(original, factor)
        return shutil.copytree(original, directory.with_suffix(".tmp")).rename(directory)

    return publish


@pytest.fixture(scope="session")
def base(tmp_path_factory, publish):
    """A base path whose only version doubles."""
    return publish(tmp_path_factory.mktemp("base") / "1", 2).parent


@pytest.fixture(scope="session")
def echo_base(tmp_path_factory):
    base = tmp_path_factory.mktemp("echo")
    save_echo(base / "1")
    return base


@pytest.fixture(scope="module")
def server(base, echo_base):
    """The addresses at which `base` is served as `m`, and `echo_base` as `echo`."""
    models = [ModelConfig("m", base), ModelConfig("echo", echo_base)]
    with serve(ServerConfig(models, port=0, rest_port=0)) as addresses:
        yield addresses
