import shutil

import pytest

from tests.serving.models import save_model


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
