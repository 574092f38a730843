import shutil
import subprocess
import sys
import venv

import pytest

from tests.support.shared import ROOT


@pytest.fixture(scope="session")
def distributions(tmp_path_factory):
    """An sdist, and the wheel that is built from it."""
    directory = tmp_path_factory.mktemp("built")
    source = shutil.copytree(ROOT, directory / "source", ignore=shutil.ignore_patterns(".*"))
    subprocess.run([sys.executable, "-m", "build", "--outdir", directory, source], check=True)
    return {"wheel": next(directory.glob("*.whl")), "sdist": next(directory.glob("*.tar.gz"))}


@pytest.fixture
def clean(tmp_path):
    """`clean(program, *words)` runs a program of a new environment, outside the checkout."""
    venv.create(tmp_path / "environment", with_pip=True)

    def run(program, *words):
        command = [tmp_path / "environment/bin" / program, *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    yield run
    shutil.rmtree(tmp_path / "environment")
