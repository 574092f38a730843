"""Serving an export for as long as an example needs it."""

import contextlib
import subprocess
import sys

from keras_attention.serving import Client


@contextlib.contextmanager
def served(base_path):
    """A client of `keras-attention serve`, which listens on this machine only, on a free port."""
    flags = ["--model_name=example", f"--model_base_path={base_path}", "--port=0"]
    command = [sys.executable, "-m", "keras_attention", "serve", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            while not (line := server.stderr.readline()).startswith("serving gRPC on"):
                print(line or sys.exit("The server did not start."), end="", file=sys.stderr)
            with Client(line.split()[-1], model="example") as client:
                yield client
        finally:
            server.terminate()
