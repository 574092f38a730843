import pytest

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
