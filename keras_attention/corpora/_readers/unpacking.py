"""From a path to the bytes inside it. The content says how a file is packed, not its name."""

import contextlib
import dataclasses
import functools
import importlib
import io
import itertools
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from keras_attention.corpora._readers import archives, limits
from keras_attention.errors import InputError
from keras_attention.text._display import printable

_CHUNK = 1 << 16
_PROBATION = 1 << 18  # packed bytes
_LONGEST_MAGIC = 10
_COMPRESSORS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh[1-9]1AY&SY", "lzma": rb"\xfd7zXZ\0"}
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_UNREADABLE = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as xlsx or CSV",
    rb"PAR1\x15": "a Parquet file. Save it as JSON Lines or CSV",
    rb"%PDF-\d": "a PDF file. Save its text as TSV or CSV",
    rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": "packed with 7-Zip, RAR or zstd. Unpack it first",
    rb"(?s).{257}ustar(\0| +\0)": "a tar archive. Unpack it first",
}


@dataclasses.dataclass
class Source:
    """The bytes of one file, which can be read once."""

    name: str
    head: bytes
    chunks: Iterator[bytes]
    """Everything, `head` included."""
    live: bool = False
    """Whether someone may be waiting for an answer, so that nothing is to be read ahead."""
    workbook: IO[bytes] | None = None

    @property
    def suffix(self) -> str:
        return archives.plain_name(self.name).suffix.lower()


def unpack(path: Path, stack: contextlib.ExitStack, promptly: bool = False) -> list[Source]:
    """The file at `path`; for a zip, the file of pairs or the aligned files in it.

    Args:
        path: A file, a pipe, `-`, or `ARCHIVE.zip/MEMBER`.
        stack: Closes what is opened.
        promptly: From a pipe or a terminal, hand on bytes as soon as they arrive.
    """
    archive = next((parent for parent in path.parents if parent.is_file()), None)
    member = path.relative_to(archive).as_posix() if archive else None
    path = archive or path
    # The descriptor, since /dev/stdin cannot be opened where it is a socket.
    piped = str(path) in ("-", "/dev/stdin")
    raw = stack.enter_context(io.FileIO(0, closefd=False) if piped else io.FileIO(path))
    live = promptly and (raw.isatty() or not raw.seekable())
    stream: Any = raw if live else stack.enter_context(io.BufferedReader(raw))
    source = _source(name_of(path), iter(functools.partial(stream.read, _CHUNK), b""), live)
    if member and not source.head.startswith(_ZIP):
        raise InputError(f"{source.name} is neither a directory nor a zip archive.")
    return _Unpacker(stack).open(source, stream if raw.seekable() else None, member)


def name_of(path: Path) -> str:
    return "standard input" if str(path) in ("-", "/dev/stdin") else str(path)


def _source(name: str, chunks: Iterator[bytes], live: bool) -> Source:
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= _LONGEST_MAGIC or b"\n" in head:
            break
    return Source(name, head, itertools.chain([head], chunks), live)


class _Stream(io.RawIOBase):
    """Chunks as a file, which counts the bytes that were taken from it."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, b""
        self.taken = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or next(self._chunks, b"")
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        self.taken += size
        return size


@dataclasses.dataclass(frozen=True)
class _Unpacker:
    stack: contextlib.ExitStack
    depth: int = 0
    packed: Callable[[], int] | None = None
    """The size so far in the outermost packing, so that nesting cannot multiply the limit."""

    def open(
        self, source: Source, file: IO[bytes] | None = None, member: str | None = None
    ) -> list[Source]:
        if self.depth > limits.DEEPEST_PACKING:
            raise InputError(f"{source.name} is packed more than {limits.DEEPEST_PACKING} deep.")
        for magic, advice in _UNREADABLE.items():
            if re.match(magic, source.head):
                raise InputError(f"{source.name} is {advice}.")
        for module, magic in _COMPRESSORS.items():
            if re.match(magic, source.head):
                packed = _Stream(source.chunks)
                stream = importlib.import_module(module).open(io.BufferedReader(packed))
                return self._inner(source.name, stream, lambda: packed.taken, source.live)  # noqa: B023
        if source.head.startswith(_ZIP):
            return self._zip(source, file or self._spool(source), member)
        return [source]

    def _inner(self, name: str, stream: Any, size: Callable[[], int], live: bool) -> list[Source]:
        self.stack.enter_context(stream)
        packed = self.packed or size
        chunks = _limited(name, stream, packed, live)
        return _Unpacker(self.stack, self.depth + 1, packed).open(_source(name, chunks, live))

    def _spool(self, source: Source) -> IO[bytes]:
        """A zip is read from its end, which a pipe does not allow."""
        file = self.stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        file.writelines(source.chunks)
        return file

    def _zip(self, source: Source, file: IO[bytes], member: str | None) -> list[Source]:
        with _damage_named(source.name):
            archive = self.stack.enter_context(zipfile.ZipFile(file))
        entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
        if "[Content_Types].xml" in entries or "xl/workbook.xml" in entries:
            self._check(source.name, list(entries.values()))
            if sum(entry.file_size for entry in entries.values()) > limits.LARGEST_WORKBOOK:
                raise InputError(
                    f"{source.name} unpacks to more than {limits.LARGEST_WORKBOOK >> 30} GiB, "
                    "the limit for a workbook. Save it as CSV."
                )
            return [dataclasses.replace(source, workbook=file)]
        if {"mimetype", "content.xml"} <= entries.keys():
            raise InputError(f"{source.name} is an OpenDocument file. Save it as xlsx or CSV.")
        sources = []
        for name in archives.choose(source.name, list(entries), member):
            entry, shown = entries[name], f"{source.name}/{printable(str(PurePosixPath(name)))}"
            self._check(shown, [entry])
            with _damage_named(shown):
                stream = archive.open(entry)
            sources += self._inner(
                shown, stream, functools.partial(int, entry.compress_size), False
            )
        return sources

    def _check(self, name: str, entries: list[zipfile.ZipInfo]) -> None:
        """zipfile gives no more than the declared size, so that can be judged before reading."""
        if any(entry.flag_bits & 1 for entry in entries):
            raise InputError(f"{name} is protected by a password. Unpack it first.")
        if {entry.compress_type for entry in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise InputError(f"{name} is zipped by a method other than deflate. Unpack it first.")
        packed = self.packed() if self.packed else sum(entry.compress_size for entry in entries)
        unpacked = sum(entry.file_size for entry in entries)
        if unpacked > max(limits.FREELY_UNPACKED, limits.LARGEST_EXPANSION * packed):
            raise _too_large(name)


def _limited(name: str, stream: Any, packed: Callable[[], int], live: bool) -> Iterator[bytes]:
    held, size = [], 0
    with _damage_named(name):
        while chunk := stream.read1(_CHUNK) if live else stream.read(_CHUNK):
            held.append(chunk)
            size += len(chunk)
            if size > max(limits.FREELY_UNPACKED, limits.LARGEST_EXPANSION * packed()):
                raise _too_large(name)
            # The start is held back, so that a bomb is refused before any time goes on parsing it.
            if live or size > limits.FREELY_UNPACKED or packed() > _PROBATION:
                yield from held
                held.clear()
    yield from held


def _too_large(name: str) -> InputError:
    return InputError(
        f"{name} unpacks to more than {limits.LARGEST_EXPANSION} times its size, which is the "
        "limit. If it really is a corpus, unpack it first."
    )


@contextlib.contextmanager
def _damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each decompressor has several kinds of its own
        raise InputError(f"{name} is damaged or incomplete: {printable(str(error))}") from None
