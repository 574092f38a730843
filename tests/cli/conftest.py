import contextlib
import functools

import pytest

from keras_attention.cli import _models
from tests.support.commands import succeed, write_dates


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """A run directory whose small model has half learned to turn dates into ISO 8601."""
    directory = tmp_path_factory.mktemp("trained")
    flags = "--units 32 --vocab-size 320 --dropout 0 --learning-rate 0.02 --batch-tokens 512"
    corpus = write_dates(directory / "dates", 3000)
    succeed("train", "--train", *corpus, "--out", directory / "run", "--epochs", 2, *flags.split())
    return directory / "run"


@pytest.fixture(scope="session")
def exported(trained_run):
    """The base path of that run's export."""
    base = trained_run.with_name("export")
    assert succeed("export", trained_run, base).out == f"{base / '1'}\n"
    return base


@pytest.fixture(scope="package", autouse=True)
def shared_traces():
    """Tracing takes seconds, so commands that name the same unchanged model share one."""
    translator, export, opened = _models._translator, _models._export, {}

    def once(open_model, path, *settings):
        files = sorted((x, x.stat().st_mtime_ns) for x in (path, *path.glob("*")))
        if (key := repr((files, settings))) not in opened:
            opened[key] = open_model(path, *settings)
        return opened[key]

    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:

        def open_export(version):
            return contextlib.nullcontext(stack.enter_context(export(version)))

        patch.setattr(_models, "_translator", functools.partial(once, translator))
        patch.setattr(_models, "_export", functools.partial(once, open_export))
        yield
