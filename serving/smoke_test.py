"""Check that a server, stock or embedded, serves a translator's export as it should.

    python serving/smoke_test.py localhost:8500 --rest http://localhost:8501

Prints a line for each check. The exit status is 1 if any fails.
"""

import argparse
import json
import sys
import urllib.parse
import urllib.request
from pathlib import Path

import grpc
import numpy as np

from keras_attention.errors import KerasAttentionError
from keras_attention.serving import Client


class WrongAnswerError(Exception):
    pass


def expect(found, wanted):
    if found != wanted:
        raise WrongAnswerError(f"expected {wanted!r}, but got {found!r}")


def a_version_is_available(client, arguments):
    version = client.metadata().version
    expect([item.state for item in client.status() if item.version == version], ["AVAILABLE"])


def the_text_is_translated(client, arguments):
    (translation,) = client.translate([arguments.text])
    if not translation:
        raise WrongAnswerError("the translation is empty")
    if arguments.expect is not None:
        expect(translation, arguments.expect)


def odd_rows_harm_no_others(client, arguments):
    blank, _, translation = client.translate(["", b"\xff\xfe", arguments.text])
    expect([blank, translation], ["", *client.translate([arguments.text])])


def the_signatures_agree(client, arguments):
    texts = [arguments.text]
    best = client.predict({"text": texts}, signature="detailed")["translations"][:, 0]
    expect([text.decode() for text in best], client.translate(texts))
    scores = client.predict({"source": texts, "target": best}, signature="score")["score"]
    if not np.all(np.isfinite(scores) & (scores <= 0)):
        raise WrongAnswerError(f"{scores} is not a log-probability")


def rest_agrees_with_grpc(client, arguments):
    name = urllib.parse.quote(arguments.model, safe="")
    request = urllib.request.Request(
        f"{arguments.rest.rstrip('/')}/v1/models/{name}:predict",
        json.dumps({"instances": [arguments.text]}).encode(),
        {"Content-Type": "application/json"},
    )
    # As for gRPC: a proxy named in the environment cannot reach this machine's loopback.
    local = urllib.parse.urlsplit(arguments.rest).hostname in ("localhost", "127.0.0.1", "::1")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if local else None))
    with opener.open(request, timeout=arguments.timeout) as reply:
        translations = [row["translation"] for row in json.load(reply)["predictions"]]
    expect(translations, client.translate([arguments.text]))


def parse_arguments(words):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("address", metavar="HOST:PORT", help="the gRPC port")
    parser.add_argument("--model", default="translator", help="default: %(default)s")
    parser.add_argument("--rest", metavar="URL", help="check the REST port too")
    parser.add_argument("--text", default="A dog runs.", help="default: %(default)s")
    parser.add_argument("--expect", metavar="TEXT", help="the translation that it must get")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each step")
    parser.add_argument("--tls", type=Path, metavar="PEM", help="use TLS, trusting this file")
    return parser.parse_args(words)


def passes(check, client, arguments):
    name = check.__name__.replace("_", " ")
    try:
        check(client, arguments)
    except (WrongAnswerError, KerasAttentionError, OSError, KeyError, ValueError) as error:
        print(f"FAILED  {name}: {error}")
        return False
    print(f"ok      {name}")
    return True


def main(words=None):
    arguments = parse_arguments(words)
    checks = [
        a_version_is_available,
        the_text_is_translated,
        odd_rows_harm_no_others,
        the_signatures_agree,
        *([rest_agrees_with_grpc] if arguments.rest else []),
    ]
    try:
        credentials = arguments.tls and grpc.ssl_channel_credentials(arguments.tls.read_bytes())
        with Client(
            arguments.address, arguments.model, timeout=arguments.timeout, credentials=credentials
        ) as client:
            client.wait_until_ready(arguments.timeout)
            results = [passes(check, client, arguments) for check in checks]
    except (KerasAttentionError, OSError) as error:
        print(f"FAILED  {error}")
        return 1
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
