"""Measure the throughput and latency of a translator on a server, stock or embedded.

    python serving/load_test.py localhost:8500 --texts test.en --clients 32 --seconds 30

Each client has a connection of its own, and sends its next request when the last one is answered.
Nothing is retried. The exit status is 1 if any request fails.
"""

import argparse
import asyncio
import collections
import contextlib
import gzip
import itertools
import json
import sys
import time
from pathlib import Path

import grpc
import numpy as np

from keras_attention.errors import InputError, KerasAttentionError
from keras_attention.serving import AsyncClient, ServingError

SENTENCES = [
    "A dog runs.",
    "Two children are playing in the snow.",
    "A woman in a red coat waits for the bus on a busy street.",
    "Several people sit at a long table outside a small restaurant and watch a man with a guitar.",
]


def read_texts(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        texts = [line.strip() for line in lines if line.strip()]
    if not texts:
        raise InputError(f"{path} holds no text")
    return texts


async def measure(arguments):
    texts = itertools.cycle(read_texts(arguments.texts) if arguments.texts else SENTENCES)
    credentials = arguments.tls and grpc.ssl_channel_credentials(arguments.tls.read_bytes())
    options = {"timeout": arguments.timeout, "retries": 0, "batch_size": arguments.rows}
    latencies, failures = [], collections.Counter()

    async def keep_asking(client, until):
        while True:
            began = time.perf_counter()
            try:
                await client.translate(itertools.islice(texts, arguments.rows))
                latencies.append(time.perf_counter() - began)
            except ServingError as error:
                failures[error.code.name] += 1
                await asyncio.sleep(0.01)  # refusals are instant, and a tight loop would be a flood
            if time.perf_counter() >= until:
                return

    async with contextlib.AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(
                AsyncClient(arguments.address, arguments.model, credentials=credentials, **options)
            )
            for _ in range(arguments.clients)
        ]
        for client in clients:  # connecting is not timed
            await client.wait_until_ready(arguments.timeout)
        start = time.perf_counter()
        await asyncio.gather(*(keep_asking(each, start + arguments.seconds) for each in clients))
        seconds = time.perf_counter() - start
    p50, p99 = 1000 * np.percentile(latencies, [50, 99]) if latencies else (None, None)
    return {
        "answered": len(latencies),
        "failed": dict(failures),
        "seconds": seconds,
        "sentences_per_second": len(latencies) * arguments.rows / seconds,
        "p50_ms": p50,
        "p99_ms": p99,
    }


def describe(result):
    yield f"{result['answered']} requests answered in {result['seconds']:.1f} s"
    if result["answered"]:
        yield f"{result['sentences_per_second']:.1f} sentences a second"
        yield f"latency: p50 {result['p50_ms']:.1f} ms, p99 {result['p99_ms']:.1f} ms"
    yield from (f"{count} failed with {code}" for code, count in result["failed"].items())


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main(words=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("address", metavar="HOST:PORT", help="the gRPC port")
    parser.add_argument("--model", default="translator", help="default: %(default)s")
    parser.add_argument("--texts", type=Path, metavar="FILE", help="one a line; may be gzipped")
    parser.add_argument("--clients", type=count, default=32, help="default: %(default)s")
    parser.add_argument("--rows", type=count, default=1, help="texts in a request (default: 1)")
    parser.add_argument("--seconds", type=float, default=30, help="default: %(default)s")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each request")
    parser.add_argument("--tls", type=Path, metavar="PEM", help="use TLS, trusting this file")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    arguments = parser.parse_args(words)
    try:
        result = asyncio.run(measure(arguments))
    except (KerasAttentionError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(json.dumps(result) if arguments.json else "\n".join(describe(result)))
    return int(bool(result["failed"]))


if __name__ == "__main__":
    sys.exit(main())
