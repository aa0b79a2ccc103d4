"""A per-user store of libraries, each named by its SHA-256, and of records, named by a key."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import sys
import time

from pyrtmod.binary.reader import open_regular, revision_of
from pyrtmod.dso.paths import access_problem
from pyrtmod.errors import LoadError, cannot_load
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.process.references import Reference

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import IO

    from pyrtmod.binary.reader import Revision

FORMAT_VERSION = 1
MAX_BYTES = 2 << 30
MAX_FILES = 256
_SUFFIX = ".dll" if sys.platform == "win32" else ".so"
_PARTIAL = ".partial"
_ABANDONED_AFTER_SECONDS = 3600
_ENTRY_NAME = r"[0-9a-f]{64}\.(so|dll)|[0-9a-f]+\.(json|header)"


def folder() -> str:
    root = os.environ.get("PYRTMOD_CACHE_DIR")
    if not root:
        import platformdirs

        root = platformdirs.user_cache_dir("pyrtmod", appauthor=False)
    return os.path.join(os.path.abspath(os.path.expanduser(root)), f"v{FORMAT_VERSION}")


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    """A file's content from the start, leaving alone a position that a forked child shares."""
    offset = 0
    while True:
        if sys.platform == "win32":
            file.seek(offset)
            chunk = file.read(1 << 20)
        else:
            chunk = os.pread(file.fileno(), 1 << 20, offset)
        if not chunk:
            return
        offset += len(chunk)
        yield chunk


def digest_of(chunks: Iterable[bytes]) -> str:
    import hashlib

    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def digest_of_file(path: str) -> str:
    with open_regular(path) as file:
        return digest_of(chunks_of(file))


def store(digest: str, chunks: Iterable[bytes]) -> tuple[str, IO[bytes]]:
    """The verified entry for `digest`, as a path and an open file; `chunks` fill a missing one."""
    path = os.path.join(folder(), digest + _SUFFIX)
    try:
        _prepare(os.path.dirname(path))
        return path, _open_verified(path, digest) or _write(path, digest, chunks)
    except LoadError:
        raise
    except OSError as error:
        raise LoadError(
            f"cannot write to the cache in {os.path.dirname(path)}: {error.strerror or error}\n"
            "  free some space, or set PYRTMOD_CACHE_DIR to a writable folder",
            path,
        ) from error


def temporary_file() -> IO[bytes]:
    """An empty file that goes when it is closed. Unlike the system's folder for those, this one may hold code."""
    import tempfile

    _prepare(place := folder())
    return tempfile.NamedTemporaryFile(buffering=0, suffix=_PARTIAL, dir=place)


def read_record(key: str, kind: str = "json") -> bytes:
    """`key` is hexadecimal. Raises OSError if there is no such record."""
    place = folder()
    _require_private(place)
    with open(os.path.join(place, f"{key}.{kind}"), "rb") as file:
        return file.read()


def write_record(key: str, content: bytes, kind: str = "json") -> None:
    path = os.path.join(folder(), f"{key}.{kind}")
    _prepare(os.path.dirname(path))
    _write(path, digest_of([content]), [content]).close()


def entries() -> list[tuple[str, os.stat_result]]:
    """Paths and their status, the most recently used first."""
    import re

    found = []
    for path in _listing():
        if re.fullmatch(_ENTRY_NAME, os.path.basename(path)):
            with contextlib.suppress(FileNotFoundError):
                found.append((path, os.stat(path)))
    return sorted(found, key=lambda entry: -entry[1].st_atime_ns)


def clear() -> int:
    """Remove every entry and say how many went. Libraries that are mapped keep running."""
    _remove_abandoned()
    return sum(_remove(path) for path, _ in entries())


def _listing() -> list[str]:
    place = folder()
    return [os.path.join(place, name) for name in os.listdir(place)] if os.path.isdir(place) else []


def _prepare(place: str) -> None:
    os.makedirs(os.path.dirname(place), 0o700, exist_ok=True)
    os.makedirs(place, 0o700, exist_ok=True)
    _require_private(place)


def _require_private(place: str) -> None:
    if sys.platform == "win32":
        return
    # Whoever can write here, or swap this folder for another, chooses the code that is run.
    own, parent = os.stat(place), os.stat(os.path.dirname(place))
    swappable = parent.st_mode & 0o002 and not parent.st_mode & 0o1000
    if own.st_uid != os.geteuid() or own.st_mode & 0o022 or swappable:
        raise LoadError(
            f"the cache in {place} is not private: another user owns it or can write to it\n"
            "  run chmod 700 on it and its parent, or set PYRTMOD_CACHE_DIR to a private folder",
            place,
        )


def _open_verified(path: str, digest: str) -> IO[bytes] | None:
    try:
        file = open(path, "rb", buffering=0)
    except FileNotFoundError:
        return None
    if digest_of(chunks_of(file)) != digest:
        file.close()
        return None
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), os.fstat(file.fileno()).st_mtime_ns))
    return file


def _write(path: str, digest: str, chunks: Iterable[bytes]) -> IO[bytes]:
    partial = f"{path}.{os.urandom(8).hex()}{_PARTIAL}"
    try:
        # Both are built-ins, so no Ctrl-C can come between the descriptor and the file that owns it.
        with open(partial, "xb", opener=functools.partial(os.open, mode=0o600)) as writer:
            writer.writelines(chunks)
        file = _open_verified(partial, digest)
        if file is None:
            raise LoadError("the library changed while it was being copied; try again", path)
        if sys.platform == "win32":  # which neither renames an open file nor replaces a mapped one
            file.close()
            with contextlib.suppress(PermissionError):
                os.replace(partial, path)
            file = _open_verified(path, digest)
            if file is None:
                raise PermissionError(0, "a damaged entry is in use")
        else:
            os.replace(partial, path)
    finally:
        _remove(partial)
    _evict(spare=path)
    return file


def _evict(spare: str) -> None:
    _remove_abandoned()
    total = 0
    for count, (path, status) in enumerate(entries(), 1):
        total += status.st_size
        if (total > MAX_BYTES or count > MAX_FILES) and path != spare:
            _remove(path)


def _remove_abandoned() -> None:
    for path in _listing():
        with contextlib.suppress(OSError):
            if path.endswith(_PARTIAL):
                if time.time() - os.stat(path).st_mtime > _ABANDONED_AFTER_SECONDS:
                    os.remove(path)


def _remove(path: str) -> bool:
    try:
        os.remove(path)
    except OSError:  # gone already, or in use on Windows
        return False
    return True


class PrivateCopy(os.PathLike[str]):
    """A library's bytes as they were at one moment, safe from rebuilds of the original.

    It stands for the original's path wherever a path is expected. It holds its cache entry open,
    so it can put the entry back after the cache was cleared.
    """

    def __init__(self, original: str, digest: str, chunks: Iterable[bytes]) -> None:
        self.original = original
        self.revision: Revision | None = None  # of the original, if this was copied from it
        self.digest = digest
        self.path, file = store(digest, chunks)
        with file:
            # The closer comes first, and neither step runs Python code, so no Ctrl-C can lose the descriptor.
            held: list[int] = []
            self._closer = Reference(list, map(os.close, held))
            held += map(os.dup, [file.fileno()])
        self.descriptor = held[0]
        self._lock = ForkSafeLock()

    @classmethod
    def of_file(cls, path: str) -> PrivateCopy:
        try:
            revision, file = revision_of(path), open_regular(path)
        except OSError as error:
            raise cannot_load(path, access_problem(path, error)) from None
        with file:
            try:
                copy = cls(path, digest_of(chunks_of(file)), chunks_of(file))
            except LoadError as error:
                raise LoadError(f"cannot load {path}: {error}", path) from error.__cause__
        copy.revision = revision
        return copy

    @classmethod
    def of_entry(cls, original: str, digest: str, entry: str) -> PrivateCopy:
        """The copy that another process made, perhaps in a cache of its own."""
        with open_regular(entry) as file:
            return cls(original, digest, chunks_of(file))

    def __fspath__(self) -> str:
        return self.original

    def reader(self) -> IO[bytes]:
        """A file with a position of its own, whether or not the cache still has the entry."""
        try:
            return open(self.path, "rb")
        except FileNotFoundError:
            return io.BytesIO(self.content())

    def content(self) -> bytes:
        with self._lock.held(), open(self.descriptor, "rb", closefd=False) as file:
            return b"".join(chunks_of(file))

    def restore(self) -> None:
        """Put the cache entry back if it is gone."""
        if not os.path.exists(self.path):
            self.path, file = store(self.digest, [self.content()])
            file.close()
