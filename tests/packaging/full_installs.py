"""Each way to install gives a working product. Each downloads TensorFlow: `make test-installs`."""

import pytest

from tests.support.shared import ROOT


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_demo_runs(distributions, clean, kind):
    clean("pip", "install", "--no-compile", distributions.get(kind, f"git+{ROOT.as_uri()}"))
    clean("pip", "check")
    clean("keras-attention", "demo")
