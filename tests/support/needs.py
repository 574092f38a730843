"""Tests that need more than pip installs."""

import os

import pytest


def lacking(reason):
    """Skip the test, or fail it in CI, which has everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
