"""What the costliest permitted requests take of the server, and what they cost other clients.

    python benchmarks/worst_requests.py export/ende multi30k/val.en.gz

First each request is sent alone. Its caller hangs up if no answer comes in `--patience` seconds,
and the time until the server is idle again is measured. Then one client sends single sentences:
to an idle server, and while another process sends those requests without a pause, over gRPC and
REST in turns. Memory is the whole server's resident set. Needs Linux.
"""

import argparse
import collections
import contextlib
import itertools
import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
from _figures import print_table
from _server_process import MODEL, memory, read_texts, running
from _worst_requests import post, worst_requests

from keras_attention.serving import Client, DeadlineExceededError, InvalidRequestError

SETTLING_SECONDS = 2.5  # the server gives memory back every two


def over_grpc(server, request, seconds):
    with Client(server.address, MODEL, retries=0, timeout=seconds) as client:
        try:
            client.predict(request.inputs, signature=request.signature)
        except InvalidRequestError:
            return "refused"
        except DeadlineExceededError:
            return "hung up"
    return "answered"


def over_rest(server, request, seconds):
    try:
        status, _ = post(server, request.body(), seconds)
    except TimeoutError:
        return "hung up"
    return {200: "answered", 400: "refused"}.get(status, f"HTTP {status}")


PORTS = {"gRPC": over_grpc, "REST": over_rest}


def processor_seconds(server):
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def seconds_until_idle(server):
    began = time.perf_counter()
    while True:
        before, waited = processor_seconds(server), time.perf_counter() - began
        time.sleep(0.2)
        if processor_seconds(server) - before < 0.025:
            return waited


def each_alone(server, requests, patience):
    for request, (port, send) in itertools.product(requests, PORTS.items()):
        Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # forgets the peak so far
        began, used = time.perf_counter(), processor_seconds(server)
        outcome = send(server, request, patience)
        seconds, stopping = time.perf_counter() - began, seconds_until_idle(server)
        used, peak = processor_seconds(server) - used, memory(server, "VmHWM")
        yield [
            *(request.name, f"`{request.signature}`", port, outcome),
            *(f"{seconds:.2f}", f"{used:.2f}", f"{peak:,.0f}"),
            f"{stopping:.1f}" if outcome == "hung up" else "",
        ]


def keep_sending(server, requests, patience, outcomes):
    sends = [(request, send) for request in requests for send in PORTS.values()]
    order = np.random.default_rng(0).permutation(len(sends))
    outcomes.put("ready")
    for request, send in (sends[at] for at in itertools.cycle(order)):
        outcomes.put(send(server, request, patience))


@contextlib.contextmanager
def costly_traffic(server, requests, patience):
    """Gives a counter, which holds the outcomes of the costly requests afterwards."""
    context, counts = multiprocessing.get_context("spawn"), collections.Counter()
    outcomes = context.SimpleQueue()
    sender = context.Process(target=keep_sending, args=(server, requests, patience, outcomes))
    sender.start()
    try:
        outcomes.get()
        yield counts
        if not sender.is_alive():
            raise SystemExit("the sender of the costly requests failed")
        while not outcomes.empty():
            counts[outcomes.get()] += 1
    finally:
        sender.kill()
        sender.join()


def latencies(server, texts, seconds):
    """Milliseconds for single sentences, one after the other."""
    times, until = [], time.perf_counter() + seconds
    with Client(server.address, MODEL, retries=0) as client:
        client.translate(texts[:1])
        for text in itertools.cycle(texts):
            began = time.perf_counter()
            client.translate([text])
            times.append(1000 * (time.perf_counter() - began))
            if began > until:
                return times


def beside_others(server, requests, texts, arguments):
    idle = latencies(server, texts, arguments.seconds / 4)
    with costly_traffic(server, requests, arguments.patience) as outcomes:
        busy = latencies(server, texts, arguments.seconds)
    rows = [
        [name, len(times), *(f"{x:.1f}" for x in np.percentile(times, [50, 99, 100]))]
        for name, times in (("idle", idle), ("beside the costly requests", busy))
    ]
    print_table(["single sentences", "calls", "p50, ms", "p99, ms", "longest, ms"], rows)
    print(f"\np99 is {np.percentile(busy, 99) / np.percentile(idle, 99):.2f} times the idle one")
    print("the costly requests:", ", ".join(f"{n} {name}" for name, n in outcomes.items()))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("export", type=Path, help="the base path of a translator's export")
    parser.add_argument("texts", type=Path, help="sentences, one a line; may be gzipped")
    parser.add_argument("--only", choices=["memory", "latency"])
    parser.add_argument("--matching", default="", help="a part of a request's name or signature")
    parser.add_argument("--patience", type=float, default=10, help="seconds for each request")
    parser.add_argument("--seconds", type=float, default=120, help="beside the costly requests")
    parser.add_argument("--batching", type=Path, help="batching parameters (default: no batching)")
    arguments = parser.parse_args()
    requests = [x for x in worst_requests() if arguments.matching in f"{x.name} {x.signature}"]
    with running(arguments.export, arguments.batching) as server:
        time.sleep(SETTLING_SECONDS)
        print(f"memory at the start: {memory(server):,.0f} MiB")
        if arguments.only != "latency":
            header = ["texts", "signature", "port", "outcome", "s", "processor s", "peak, MiB"]
            rows = each_alone(server, requests, arguments.patience)
            print_table([*header, "s until idle"], rows)
        if arguments.only != "memory":
            beside_others(server, requests, read_texts(arguments.texts), arguments)
        seconds_until_idle(server)
        time.sleep(SETTLING_SECONDS)
        print(f"\nmemory at the end: {memory(server):,.0f} MiB")


if __name__ == "__main__":
    main()
