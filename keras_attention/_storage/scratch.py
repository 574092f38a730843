"""Hidden directories for drafts, and clearing those that a killed writer left behind.

A writer holds a lock in its directory, which the system frees however the process ends.
"""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

PREFIX = ".writing-"
_LOCK = "keras-attention.lock"


def hold(file: IO[str], *, wait: bool) -> None:
    """Lock a file until it is closed. If another has it, wait or raise `BlockingIOError`."""
    if sys.platform == "win32":
        raise OSError("Windows has no flock")
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


@contextlib.contextmanager
def draft_in(parent: Path, name: str) -> Iterator[Path]:
    """A path called `name`, in a new directory under `parent` that is removed afterwards."""
    parent.mkdir(parents=True, exist_ok=True)
    clear_leftovers(parent, name)
    with contextlib.ExitStack() as stack:
        while True:  # until it is locked, another writer may take it for a leftover
            directory = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
            stack.callback(shutil.rmtree, directory, ignore_errors=True)
            with contextlib.suppress(FileNotFoundError):
                lock = stack.enter_context((directory / _LOCK).open("a"))
                with contextlib.suppress(OSError):  # where there are no locks, nothing is cleared
                    hold(lock, wait=True)
                (directory / _LOCK).stat()
                break
        yield directory / name


def clear_leftovers(parent: Path, name: str) -> None:
    """Remove the directories that nobody writes in, if they have our lock or at most `name`."""
    for directory in parent.glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):  # it is in use, gone, or another user's
            entries = {path.name for path in directory.iterdir()}
            if not directory.is_symlink() and (_LOCK in entries or entries <= {name}):
                with (directory / _LOCK).open("a") as lock:
                    hold(lock, wait=False)
                    shutil.rmtree(directory, ignore_errors=True)
                directory.rmdir()  # NFS keeps a deleted file until it is closed
