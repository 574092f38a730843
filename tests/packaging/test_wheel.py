"""What the wheel holds, and that its client works alone."""

import zipfile

import pytest

from tests.serving.fake_server import FakeServer
from tests.support.shared import ROOT

CALL = """
import importlib.util, sys
from keras_attention.serving import Client
print(Client(sys.argv[1]).translate(["a dog"]), importlib.util.find_spec("tensorflow"))
"""


@pytest.mark.slow
def test_the_wheel_is_whole_and_its_client_needs_no_tensorflow(distributions, clean):
    files = (x for x in (ROOT / "keras_attention").rglob("*.*") if x.suffix != ".pyc")
    packed = zipfile.ZipFile(distributions["wheel"]).namelist()
    assert {x for x in packed if ".dist-info" not in x} == {str(x.relative_to(ROOT)) for x in files}

    clean("pip", "install", "--no-compile", "grpcio", "protobuf", "numpy")
    clean("pip", "install", "--no-deps", distributions["wheel"])
    with FakeServer().running() as server:
        assert clean("python", "-c", CALL, server.address) == "['A DOG'] None\n"
