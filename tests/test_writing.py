"""Replacing a file, naming a write that fails, and clearing what a killed writer left."""

import errno
import fcntl
import os
import resource
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from keras_attention._storage import files, scratch
from tests.support.commands import write_dates

ROOT = Path(__file__).parents[1]
WRITER = """
import pathlib, sys
from keras_attention._storage import scratch
with scratch.draft_in(pathlib.Path(sys.argv[1]), "version") as draft:
    draft.write_text("half")
    print(draft, flush=True)
    input()
"""


def replace(path, text="new"):
    with files.replacing(path) as draft:
        assert draft.name == path.name  # its suffix decides the format
        draft.write_text(text)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode_and_owner(tmp_path, mode):
    path = tmp_path / "file"
    path.write_text("old")
    owner = (1234, 5678) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(path, *owner)
    path.chmod(mode)
    replace(path)
    found = path.stat()
    assert (stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid) == (mode, *owner)
    assert path.read_text() == "new" and list(tmp_path.iterdir()) == [path]


def test_a_new_file_has_the_mode_of_any_other(tmp_path):
    replace(tmp_path / "ours")
    (tmp_path / "plain").touch()
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_chain_of_links_is_followed_also_to_a_file_that_is_not_there_yet(tmp_path):
    link, target = tmp_path / "model.keras", tmp_path / "disk" / "blob"
    target.parent.mkdir()
    link.symlink_to("between")
    (tmp_path / "between").symlink_to("disk/blob")
    for text in ("first", "second"):
        replace(link, text)
        assert link.readlink() == Path("between") and target.read_text() == text


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (link := tmp_path / "page.html").symlink_to(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        replace(link)
        assert reader.read() == "new" and pipe.is_fifo()


@pytest.mark.parametrize(
    "fail",
    [
        lambda draft: os.write(-1, b"no name"),
        lambda draft: (draft / "missing" / "part").write_text("the draft's name"),
        lambda draft: draft.with_name("missing").replace(draft),
        lambda draft: (_ for _ in ()).throw(OSError("9 requested and 0 written")),
    ],
)
def test_a_failed_write_names_its_file_and_leaves_the_old_one(tmp_path, fail):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match=f"\\w: '{path}'$") as caught, files.replacing(path) as draft:
        fail(draft)
    assert caught.value.errno and caught.value.strerror
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_place_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    def refuse(prefix, dir):
        raise PermissionError(errno.EACCES, "Permission denied", f"{dir}/{prefix}abc")

    (tmp_path / "folder").mkdir()
    (tmp_path / "loop").symlink_to("loop")
    monkeypatch.setattr(tempfile, "mkdtemp", refuse)
    for name in ("folder", "loop", "forbidden"):
        with pytest.raises(OSError, match=f"'{tmp_path / name}'$"):
            replace(tmp_path / name)


@pytest.mark.parametrize(
    ("words", "place"),
    [
        (["pairs"], "standard output"),
        (["train", "--out", "run", "--train"], "a temporary file in {} (see TMPDIR)"),
    ],
)
def test_a_command_names_the_disk_that_is_full(tmp_path, words, place):
    command = [sys.executable, "-m", "keras_attention", *words, *write_dates(tmp_path / "x", 500)]
    with (tmp_path / "out").open("w") as out:
        finished = subprocess.run(
            command,
            stdout=out,
            stderr=subprocess.PIPE,
            text=True,
            cwd=tmp_path,
            env={**os.environ, "TMPDIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
            | {"PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
            check=False,
        )
    message = f"keras-attention: error: {place.format(tmp_path)}: File too large\n"
    assert (finished.returncode, finished.stderr) == (1, message)


def test_a_draft_is_cleared_once_its_writer_is_killed_and_not_before(tmp_path):
    command, pipes = [sys.executable, "-c", WRITER, tmp_path], {"stdin": -1, "stdout": -1}
    with subprocess.Popen(command, text=True, cwd=ROOT, **pipes) as writer:
        draft = Path(writer.stdout.readline().strip())
        replace(tmp_path / "file")
        assert draft.read_text() == "half"
        writer.kill()
    replace(tmp_path / "file")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_users_folder_of_a_like_name_stays(tmp_path):
    (notes := tmp_path / ".writing-projects").mkdir()
    (notes / "novel").touch()
    replace(tmp_path / "file")
    assert [path.name for path in notes.iterdir()] == ["novel"]


def test_a_writer_whose_directory_is_cleared_before_it_is_locked_makes_another(
    tmp_path, monkeypatch
):
    def late_lock(*arguments):
        monkeypatch.undo()
        scratch.clear_leftovers(tmp_path, "file")
        assert not list(tmp_path.iterdir())
        fcntl.flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", late_lock)
    replace(tmp_path / "file")
    assert (tmp_path / "file").read_text() == "new"
