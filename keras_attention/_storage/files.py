"""Writing files so that a kill or a full disk leaves the previous version whole."""

import contextlib
import errno
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from keras_attention._storage import scratch
from keras_attention.errors import InputError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")  # `Path` makes one slash of the two


def is_url(path: str | os.PathLike[str]) -> bool:
    return bool(_URL.match(Path(path).as_posix()))


def local(path: str | os.PathLike[str]) -> Path:
    """`path`, unless it is a URL such as `gs://bucket/model`, which would become a folder `gs:`."""
    if is_url(path):
        scheme, _, rest = Path(path).as_posix().partition(":/")
        raise InputError(
            f"{scheme}://{rest} is a URL, and only local paths can be used. Work in a local "
            "directory and copy it, or mount the bucket."
        )
    return Path(path)


@contextlib.contextmanager
def naming(name: str | Path) -> Iterator[None]:
    """A failed write does not say where, or names a draft that the user never sees."""
    try:
        yield
    except OSError as error:
        if error.errno is None:  # as from NumPy and h5py
            raise OSError(errno.EIO, str(error), str(name)) from error
        if not error.filename or scratch.PREFIX in str(error.filename):
            raise OSError(error.errno, error.strerror, str(name)) from error
        raise


@contextlib.contextmanager
def naming_temporary_files() -> Iterator[None]:
    """Every other write is under `naming`, so a full disk without a name is that of `TMPDIR`."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM and not error.filename:
            error.filename = f"a temporary file in {tempfile.gettempdir()} (see TMPDIR)"
        raise


def flush_to_disk(path: Path) -> None:
    """Make a file, or every file under a directory, survive a power cut."""
    for file in [path, *path.rglob("*")]:
        if file.is_file():
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` in one step if the block succeeds.

    As after a plain write, a symbolic link stays one, and the file keeps its owner and its mode.
    """
    with naming(local(path)):
        try:
            old = path.stat()
        except FileNotFoundError:
            old = None
        if old and not stat.S_ISREG(old.st_mode):  # a device or a pipe must stay what it is
            yield path
            return
        target = path.resolve()
        with scratch.draft_in(target.parent, path.name) as draft:
            yield draft
            flush_to_disk(draft)
            if old:
                _copy_permissions(old, draft)
            draft.replace(target)


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    """As far as this user may, and the file system can."""
    for owner in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError, AttributeError):  # Windows has no `chown`
            os.chown(path, *owner)
    with contextlib.suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))
