"""What a gRPC call adds to a call in process, and what batching gains.

    python benchmarks/serving.py export/ende multi30k/val.en.gz

The cost of a call is the median difference between the two ways of translating one sentence,
timed one after the other. Throughput is that of `serving/load_test.py`, with clients that send
single sentences. The server is a process of its own, on this machine.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from _server_process import BATCHING, DEPLOYMENT, MODEL, read_texts, running

from keras_attention._backend.startup import load_tensorflow
from keras_attention.serving import Client

UNTIMED_CALLS = 10


def time_single_calls(export, server, texts, seconds):
    """Milliseconds as `(sentences, 2)`: in process, and over gRPC."""
    load_tensorflow(for_keras=False)
    from keras_attention._storage.formats import latest_version
    from keras_attention.serving._server._saved_model import SavedModel

    model, times = SavedModel(latest_version(export)), []
    with Client(server.address, MODEL) as client:
        ways = [
            lambda text: model.run({"text": np.array([text], object)})["translation"][0].decode(),
            lambda text: client.translate([text])[0],
        ]
        for text, way in itertools.product(texts[:UNTIMED_CALLS], ways):
            way(text)
        until = time.perf_counter() + seconds
        for number, text in enumerate(itertools.cycle(texts)):
            pair, answers = [0, 0], set()
            for index in (0, 1) if number % 2 else (1, 0):  # the second may find warmer caches
                start = time.perf_counter()
                answers.add(ways[index](text))
                pair[index] = 1000 * (time.perf_counter() - start)
            if len(answers) > 1:
                sys.exit(f"the two ways give different translations: {answers}")
            times.append(pair)
            if time.perf_counter() > until:
                break
    model.close()
    return np.array(times)


def load_test(server, arguments):
    command = [sys.executable, DEPLOYMENT / "load_test.py", server.address, "--json"]
    command += [f"--{name}={getattr(arguments, name)}" for name in ("texts", "clients", "seconds")]
    finished = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        sys.exit(f"the load test failed: {finished.stdout}")
    result = json.loads(finished.stdout)
    return result["answered"], result["sentences_per_second"], result["p50_ms"], result["p99_ms"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("export", type=Path, help="the base path of a translator's export")
    parser.add_argument("texts", type=Path, help="sentences, one a line; may be gzipped")
    parser.add_argument("--seconds", type=float, default=30, help="for each of three measurements")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--batching", type=Path, default=BATCHING, help="batching parameters")
    arguments = parser.parse_args()
    texts = read_texts(arguments.texts)
    with running(arguments.export) as server:
        times = time_single_calls(arguments.export, server, texts, arguments.seconds)
        apart = load_test(server, arguments)
    with running(arguments.export, arguments.batching) as server:
        batched = load_test(server, arguments)

    rows = {
        name: (len(column), 1000 / column.mean(), *np.percentile(column, [50, 99]))
        for name, column in zip(("in process", "gRPC, 1 client"), times.T, strict=True)
    }
    rows[f"gRPC, {arguments.clients} clients"] = apart
    rows[f"gRPC, {arguments.clients} clients, batching"] = batched
    print(f"| {os.cpu_count()} cores | calls | sentences/s | p50, ms | p99, ms |")
    print("|---|--:|--:|--:|--:|")
    for name, (calls, rate, p50, p99) in rows.items():
        print(f"| {name} | {calls} | {rate:.1f} | {p50:.1f} | {p99:.1f} |")
    added, gain = np.median(times[:, 1] - times[:, 0]), batched[1] / apart[1]
    print(f"\ngRPC adds {added:.2f} ms to a call")
    print(f"batching gives {gain:.2f} times the throughput")


if __name__ == "__main__":
    main()
