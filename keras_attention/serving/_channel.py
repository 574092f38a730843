"""How a client's channel is set up."""

import re

from keras_attention.errors import InputError

_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


def channel_options(address: str) -> list[tuple[str, int]]:
    """The gRPC options for a channel to `address`."""
    if not address or address.startswith(("http://", "https://", "grpc://")):
        raise InputError(f"the address must be HOST:PORT, but is {address!r}")
    options = {
        "grpc.max_receive_message_length": -1,  # alignments outgrow the default of 4 MiB
        # gRPC's own waits, from one second to two minutes, would outlast the retries.
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 1000,
        "grpc.min_reconnect_backoff_ms": 4000,  # despite its name, the time allowed to connect
        "grpc.use_local_subchannel_pool": 1,  # or a new client inherits an old one's failures
        # A proxy named in the environment cannot reach this machine's loopback.
        "grpc.enable_http_proxy": int(not _LOOPBACK.fullmatch(address)),
    }
    return list(options.items())
