"""Workspaces on a device, which a library's host code can read and write too.

TVM puts a variable of host code on the device if a kernel reads it, and then goes on using the
buffer's handle as the variable's address. So in place of a handle it gets the address of a mirror
in the CPU's memory. A launch exchanges that for the buffer, and keeps the two alike.
"""

from __future__ import annotations

import sys
from ctypes import addressof, c_char, c_size_t, c_void_p, create_string_buffer, memmove, string_at
from mmap import ACCESS_COPY, PAGESIZE, mmap

from pyrtmod.arrays.allocator import ALIGNMENT, libc
from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.pool import Storage, StoragePool
from pyrtmod.errors import CallError
from pyrtmod.process.finalizers import WhenDropped

_SMALL_BYTES = 16 << 10  # a larger mirror is pages of its own, which take no memory until host code uses them
_UNSET = b"\xe1\xc3\xa5\x7f"  # fills a small new mirror; as a float it is a NaN that no arithmetic gives
_UNSET_MIRROR = _UNSET * (_SMALL_BYTES // len(_UNSET))
_host_memory = StoragePool(ALIGNMENT, 0)

mirrors: dict[int, Mirror] = {}  # those in use, by their address


def take_workspace(pool: StoragePool, size: int) -> Storage:
    """A workspace from `pool`. Its `address` is what the library is to be given."""
    buffer = pool.take(size)
    if pool.driver is HOST or not size:
        return buffer
    mirror = Mirror(buffer)
    hold = WhenDropped(mirrors.pop, mirror.address, None)
    mirrors[mirror.address] = mirror
    return Storage(mirror.address, size, HOST, hold)


class Mirror:
    """Most workspaces only pass values from kernel to kernel. For those nothing is copied or waited for."""

    def __init__(self, buffer: Storage) -> None:
        self._buffer, self._size = buffer, buffer.size
        self._memory: Storage | mmap
        self._seen: bytes | None  # the mirror, when last looked at
        if self._size <= _SMALL_BYTES:
            self._memory = _host_memory.take(self._size)
            self.address, self._seen = self._memory.address, _UNSET_MIRROR[: self._size]
            memmove(self.address, self._seen, self._size)
        else:
            self._memory = mmap(-1, self._size, access=ACCESS_COPY)
            self.address, self._seen = addressof(c_char.from_buffer(self._memory)), None
        self._is_shared = self._size < len(_UNSET)  # whether host code uses it; so few bytes cannot tell
        self._is_on_device = False

    def before_launch(self, may_write: bool) -> int:
        """The buffer's handle, once it has what host code stored."""
        if self._seen is None:
            is_changed = _may_be_touched(self.address, self._size)
        else:
            is_changed = string_at(self.address, self._size) != self._seen
        if is_changed and self._is_on_device and not self._is_shared:
            raise CallError(
                "the library's host code uses a buffer that only a kernel has filled, and which it "
                "so cannot have seen; use it in a kernel"
            )
        if is_changed or (not self._is_on_device and (self._is_shared or not may_write)):
            self._buffer.driver.write(self._buffer.address, 0, self.address, self._size)
            self._seen, self._is_shared = string_at(self.address, self._size), True
        self._is_on_device = True
        return self._buffer.address

    def after_write(self) -> None:
        """A kernel that may write to the buffer has been launched."""
        if self._is_shared:
            self._download()

    def share(self) -> None:
        """Make the mirror hold the workspace's content from now on, for a function on the CPU."""
        if self._is_on_device and not self._is_shared:
            self._download()
        self._is_shared = True

    def _download(self) -> None:
        self._buffer.driver.read(self._buffer.address, 0, self.address, self._size)
        self._seen = string_at(self.address, self._size)


def _may_be_touched(address: int, size: int) -> bool:
    """Whether any page of a fresh mapping has been used. Asking the system is far cheaper than comparing them."""
    if sys.platform == "win32":
        return True
    residency = create_string_buffer(-(-size // PAGESIZE))
    has_failed = libc.mincore(c_void_p(address), c_size_t(size), residency)
    return bool(has_failed or residency.raw != bytes(len(residency)))
