import logging

import pytest

from tests.corpora.writing import texts


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write, caplog):
    """The pairs of a file with this content. What was said of it is then in `caplog.text`."""
    caplog.set_level(logging.INFO, "keras_attention")
    return lambda content, name="corpus", **flags: texts(write(name, content), **flags)
