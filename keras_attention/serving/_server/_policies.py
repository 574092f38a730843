"""Which of the versions under a base path to serve."""

from collections.abc import Callable, Collection

# Given the versions on disk, a policy returns those to serve.
Policy = Callable[[Collection[int]], Collection[int]]


def latest(count: int = 1) -> Policy:
    """Serve the `count` highest versions."""
    return lambda found: sorted(found, reverse=True)[:count]


def every() -> Policy:
    """Serve every version."""
    return lambda found: found


def specific(*versions: int) -> Policy:
    """Serve those of `versions` that exist."""
    return lambda found: set(versions).intersection(found)
