"""The memory through which a call's arrays reach the worker and come back."""

import ctypes
import mmap
import sys
from io import FileIO

from pyrtmod.isolation.descriptors import avoiding_standard_streams

KEPT_BYTES = 128 << 20  # of shared memory between calls, since fresh pages are slow to fill
_PAGE = 1 << 16


class SharedMemory:
    """It lies in a file with no name, so that it cannot outlive the two processes."""

    def __init__(self, file: FileIO) -> None:
        self._file = file
        self._is_oversized = False
        self.size = 0
        self.address = 0
        self.memory: object = None  # whatever views it must refer to this

    def grow(self, size: int) -> None:
        """For the parent. Earlier mappings stay valid."""
        if size > KEPT_BYTES:
            self._is_oversized = True
        if size > self.size:
            size = max(size + -size % _PAGE, min(2 * self.size, size + (64 << 20)))
            if sys.platform != "win32":  # there, mapping extends the file
                self._file.truncate(size)
            self.map(size)

    def trim(self) -> None:
        """For the parent: free the pages past KEPT_BYTES in both processes. Mappings stay valid."""
        # Windows cannot shorten a mapped file, but there it is on disk and can be paged out.
        if self._is_oversized and self.size > KEPT_BYTES and sys.platform != "win32":
            try:
                self._file.truncate(KEPT_BYTES)
            finally:
                self._file.truncate(self.size)
            self._is_oversized = False

    def map(self, size: int) -> None:
        if size > self.size:
            with avoiding_standard_streams():  # a mapping has a descriptor of its own
                first_byte = ctypes.c_char.from_buffer(mmap.mmap(self._file.fileno(), size))
            self.memory, self.address, self.size = first_byte, ctypes.addressof(first_byte), size

    def unmap(self) -> None:
        self.size, self.address, self.memory = 0, 0, None
