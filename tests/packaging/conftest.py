import shutil
import subprocess
import sys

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
def python():
    return sys.executable


@pytest.fixture
def clean(tmp_path, python):
    """`clean(program, *words)` runs a program of a new environment, outside the checkout."""
    if not shutil.which(python):
        pytest.skip(f"{python} is not installed")
    subprocess.run([python, "-m", "venv", tmp_path / "environment"], check=True)

    def run(program, *words):
        command = [tmp_path / "environment/bin" / program, *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    yield run
    shutil.rmtree(tmp_path / "environment")
