"""Access to the corpora and reference models that are kept beside the project."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def shared_path(name):
    """The path of `../shared/NAME`. If it is absent the test is skipped, or fails in CI."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"needs ../shared/{name}, which is not part of the project")
    return path
