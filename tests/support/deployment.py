"""Reading the files in the top-level `serving/`, which is not a package."""

import json
import re
import runpy

from tests.support.shared import ROOT

DEPLOYMENT = ROOT / "serving"


def instruction(name):
    """The arguments of one instruction of the Dockerfile."""
    text = (DEPLOYMENT / "Dockerfile").read_text().replace("\\\n", "")
    (arguments,) = re.findall(rf"^{name} (.*)", text, re.MULTILINE)
    return arguments


def server_flags():
    """What the image passes to `tensorflow_model_server`, by name."""
    command = json.loads(instruction("ENTRYPOINT"))
    flags = command[command.index("tensorflow_model_server") + 1 :]
    return dict(flag.removeprefix("--").split("=") for flag in flags)


def run_script(name, *words):
    """The exit status of a script, run in this process."""
    return runpy.run_path(str(DEPLOYMENT / name))["main"](list(map(str, words)))
