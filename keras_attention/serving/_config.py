"""A server's settings. The command line reads its defaults here, so this imports no TensorFlow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from keras_attention.serving._versions import Policy, latest


@dataclass(frozen=True)
class ModelConfig:
    name: str
    base_path: Path
    policy: Policy = field(default_factory=latest)
    labels: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Limits:
    """The most that one request may hold, counted after unpacking."""

    max_bytes: int = 16 * 2**20
    max_rows: int = 1024


@dataclass(frozen=True)
class ServerConfig:
    models: Sequence[ModelConfig]
    host: str = "127.0.0.1"
    port: int = 8500  # 0 picks a free one
    poll_seconds: float = 1  # 0 looks only at start-up
    warm_up: bool = True
    limits: Limits = field(default_factory=Limits)
    drain_seconds: float = 25  # Kubernetes kills a pod 30 seconds after SIGTERM
