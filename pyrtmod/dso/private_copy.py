"""A library's bytes as they were at one moment, safe from rebuilds of the original."""

from __future__ import annotations

import contextlib
import os

from pyrtmod.binary import open_regular
from pyrtmod.dso import cache
from pyrtmod.dso.fitness import access_problem
from pyrtmod.errors import LoadError, cannot_load
from pyrtmod.guards import HeldSignals
from pyrtmod.guards.claims import Claim
from pyrtmod.guards.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import IO

_ATTEMPTS = 5


class PrivateCopy(os.PathLike[str]):
    """Stands for the original's path wherever a path is expected.

    It holds its cache entry open, so it can put the entry back after the cache was cleared.
    """

    def __init__(self, original: str, digest: str, chunks: Iterable[bytes]) -> None:
        self.original = original
        self.digest = digest
        self.path, file = cache.store(digest, chunks)
        with file, HeldSignals():
            self._descriptor = os.dup(file.fileno())
            self._closer = Claim(os.close, self._descriptor)
        self._lock = ForkSafeLock()

    @classmethod
    def of_file(cls, path: str) -> PrivateCopy:
        try:
            file = open_regular(path)
        except OSError as error:
            raise cannot_load(path, access_problem(path, error)) from None
        with file:
            try:
                return cls(path, cache.digest_of(cache.chunks_of(file)), cache.chunks_of(file))
            except LoadError as error:
                raise LoadError(f"cannot load {path}: {error}", path) from error.__cause__

    @classmethod
    def of_entry(cls, original: str, digest: str, entry: str) -> PrivateCopy:
        """The copy that another process made, perhaps in a cache of its own."""
        with open_regular(entry) as file:
            return cls(original, digest, cache.chunks_of(file))

    def __fspath__(self) -> str:
        return self.original

    def reader(self) -> IO[bytes]:
        for _ in range(_ATTEMPTS):  # other processes may be clearing the cache
            self.restore()
            with contextlib.suppress(FileNotFoundError):
                return open(self.path, "rb")
        raise LoadError(
            f"cannot load {self.original}: its copy keeps vanishing from the cache", self.original
        )

    def content(self) -> bytes:
        with self._lock.held(), open(self._descriptor, "rb", closefd=False) as file:
            return b"".join(cache.chunks_of(file))

    def restore(self) -> None:
        """Put the cache entry back if it is gone."""
        if not os.path.exists(self.path):
            self.path, file = cache.store(self.digest, [self.content()])
            file.close()
