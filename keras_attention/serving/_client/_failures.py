"""What a client makes of a failed call: a plain message, and the pause before the next try."""

import random

import grpc

from keras_attention.serving._errors import ServingError, error_for

_jitter = random.Random()  # its own, so that retries leave a seeded program's numbers alone


def backoff(attempt: int) -> float:
    """From 0.1 s, doubling up to 1.6 s, with jitter so that clients do not return together."""
    return 0.1 * 2 ** min(attempt, 4) * _jitter.uniform(0.8, 1.2)


def timed_out(outcome: object) -> bool:
    return (
        isinstance(outcome, grpc.RpcError) and outcome.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    )


def explain(error: grpc.RpcError, address: str, timeout: float | None) -> ServingError:
    code, details = error.code(), error.details() or error.code().name
    # A server can also give up by itself, and then says why.
    if code == grpc.StatusCode.DEADLINE_EXCEEDED and timeout and "deadline" in details.lower():
        return error_for(code, f"no answer from {address} within {timeout:g} s")
    if code == grpc.StatusCode.UNAVAILABLE and (reason := _connection_fault(details)):
        return error_for(code, f"cannot reach a server at {address}: {reason}")
    return error_for(code, f"{address}: {details}")


def _connection_fault(details: str) -> str | None:
    """A few words in place of gRPC's account of a failed connection, if that is what this is."""
    details = details.lower()
    if "resolving" in details or "dns resolution" in details:
        return "the host name is unknown"
    if "http1.x" in details or "expected settings frame" in details:
        return "that port speaks HTTP/1; give the gRPC port, not the REST port"
    if not details.startswith("failed to connect"):
        return None
    if "connection refused" in details:
        return "connection refused; is it running?"
    if "ssl" in details or "tls" in details:
        return "the TLS handshake failed"
    return "the connection failed"
