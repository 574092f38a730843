"""Which versions lie under a base path, and which of them to serve."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

# Given the versions on disk, a policy returns those to serve.
Policy = Callable[[Collection[int]], Collection[int]]


def find_versions(base_path: Path) -> dict[int, Path]:
    """The numbered directories in `base_path`: `007` is version 7, and `7.tmp` is none."""
    return {
        int(child.name): child
        for child in sorted(base_path.iterdir())
        if re.fullmatch("[0-9]+", child.name) and int(child.name) < 2**63 and child.is_dir()
    }


def latest_version(base_path: str | os.PathLike[str]) -> Path | None:
    """The highest numbered directory in `base_path`, if there is one."""
    versions = find_versions(Path(base_path)) if Path(base_path).is_dir() else {}
    return versions[max(versions)] if versions else None


def latest(count: int = 1) -> Policy:
    """Serve the `count` highest versions."""
    return lambda found: sorted(found, reverse=True)[:count]


def every() -> Policy:
    """Serve every version."""
    return lambda found: found


def specific(*versions: int) -> Policy:
    """Serve those of `versions` that exist."""
    return lambda found: set(versions).intersection(found)
