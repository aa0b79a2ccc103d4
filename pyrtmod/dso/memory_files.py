"""Files that only this process has, and the paths by which the system loader can open them."""

from __future__ import annotations

import ctypes
import io
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any

DESCRIPTORS = "/proc/self/fd"
_MAX_LABEL = 240
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC


class MemoryFiles:
    """The files that it makes are closed at the end of its `with` block. What was mapped from them stays."""

    def __init__(self) -> None:
        self._files: list[IO[bytes]] = []

    def __enter__(self) -> MemoryFiles:
        return self

    def __exit__(self, *exception: object) -> None:
        for file in self._files:
            file.close()

    @classmethod
    def prepare_for_disk(cls) -> None:
        """Import now what files on disk would need. That maps zlib and more, which would outdate a link plan."""
        with cls() as trial:
            if not (has_descriptor_paths() and add_memory_file(trial._files, "pyrtmod-trial")):
                __import__("platformdirs")
                __import__("tempfile")

    def new(self, label: str) -> IO[bytes]:
        """An empty file, unbuffered. /proc/self/maps shows the label."""
        return self._files[-1] if add_memory_file(self._files, label) else self._new_on_disk()

    def _new_on_disk(self) -> IO[bytes]:
        from pyrtmod.dso.cache import temporary_file

        self._files.append(temporary_file())
        return self._files[-1]

    def add(self, label: str, content: bytes | bytearray) -> str:
        """The path of a new file with that content."""
        file = self.new(label) if has_descriptor_paths() else self._new_on_disk()
        rest = memoryview(content)
        while rest:
            rest = rest[file.write(rest) :]
        return path_of(file)

    def hand_over(self) -> list[IO[bytes]]:
        """The files so far, which now stay open."""
        files, self._files = self._files, []
        return files


def add_memory_file(files: list[Any], label: str) -> bool:
    """Append an empty one, unless this system has no files in memory."""
    name = os.fsencode(label)[-_MAX_LABEL:]
    try:
        create = ctypes.pythonapi["memfd_create"]  # `os` lacks it in a Python that was built for an old glibc
        # In one step, so that no Ctrl-C can come between the descriptor and its owner.
        files += map(io.FileIO, map(create, [name], [_CLOSE_ON_EXEC]), ["r+"])
    except (AttributeError, ValueError):  # the latter for -1
        return False
    return True


def has_descriptor_paths() -> bool:
    return os.path.isdir(DESCRIPTORS)


def path_of(file: IO[bytes]) -> str:
    return f"{DESCRIPTORS}/{file.fileno()}" if has_descriptor_paths() else file.name
