"""Writing files so that a kill or a full disk leaves the previous version whole."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from keras_attention.errors import InputError

SCRATCH_PREFIX = ".writing-"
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
def scratch_beside(path: Path) -> Iterator[Path]:
    """A path with the name of `path`, in a hidden directory on its file system that is removed."""
    local(path).parent.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=path.parent))
    try:
        yield directory / path.name
    except OSError as error:
        if error.errno and not error.filename:  # a failed write does not say where
            error.filename = str(path)
        raise
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def flush_to_disk(path: Path) -> None:
    """Make a file, or every file under a directory, survive a power cut."""
    for file in [path, *path.rglob("*")]:
        if file.is_file():
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` in one step if the block succeeds."""
    with scratch_beside(path) as draft:
        yield draft
        flush_to_disk(draft)
        draft.replace(path)
