"""Hidden directories for drafts, and clearing those that a killed writer left behind.

A writer holds a lock in its directory, which the system frees however the process ends.
"""

import contextlib
import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

PREFIX = ".writing-"
_LOCK = "keras-attention.lock"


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
                    fcntl.flock(lock, fcntl.LOCK_EX)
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
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(directory, ignore_errors=True)
                directory.rmdir()  # NFS keeps a deleted file until it is closed
