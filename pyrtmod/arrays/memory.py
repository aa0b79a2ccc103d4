"""Raw memory: aligned blocks and pools of them, copies, and the `Driver` of a device's memory."""

from __future__ import annotations

import ctypes
import os
import sys
from _weakref import ref
from _weakrefset import WeakSet
from collections import deque
from ctypes import addressof, c_char, c_char_p, c_int, c_size_t, c_ssize_t, c_void_p

from pyrtmod import registry
from pyrtmod.arrays.dtypes import CPU, DEVICE_NAMES, OPENCL, Device
from pyrtmod.process.c_api import python_api
from pyrtmod.process.finalizers import WhenDropped
from pyrtmod.process.references import Reference

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pyrtmod.arrays.tensor import Tensor

ALIGNMENT = 128  # the most that any kernel compiler assumes
_MAX_BYTES = sys.maxsize // 2
_HUGE_PAGES_FROM = 4 << 20
_MADV_HUGEPAGE, _MADV_COLLAPSE = 14, 25
_SAMPLED_PAGES = 32
_PIECE = 256 << 10
_DRIVERS = {OPENCL: "pyrtmod.devices.opencl:driver_of"}

libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
malloc = ctypes.PYFUNCTYPE(c_void_p, c_size_t)(("malloc", libc))
free = ctypes.PYFUNCTYPE(None, c_void_p)(("free", libc))
memcmp = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)(("memcmp", libc))
_calloc = ctypes.PYFUNCTYPE(c_void_p, c_size_t, c_size_t)(("calloc", libc))


class Block(Reference):
    """`size` bytes at `address`, freed with the last reference."""

    __slots__ = ("address", "size")

    def __init__(self, size: int, alignment: int = ALIGNMENT, zeroed: bool = False) -> None:
        alignment = max(alignment, ALIGNMENT)
        total = size + alignment
        start = 0 <= size < _MAX_BYTES and (_calloc(total, 1) if zeroed else malloc(total))
        if not start:
            raise MemoryError(f"cannot allocate {size} bytes")
        super().__init__(free, start)
        self.address: int = start + -start % alignment
        self.size = size
        prefer_huge_pages(start, size)


def prefer_huge_pages(start: int, size: int) -> None:
    """A large range then takes fewer page faults to fill, and kernels stream through it faster."""
    if size >= _HUGE_PAGES_FROM and sys.platform == "linux":
        libc.madvise(c_void_p(start - start % 4096), c_size_t(size), _MADV_HUGEPAGE)


# The mmap objects that may still lie on small pages. A WeakSet could not be read while another thread adds.
mapped_files: set[ref[Any]] = set()


def gather_used_files() -> None:
    """Move the `mapped_files` that are mostly in use onto huge pages, where Linux can.

    Those that were cached already did not get any. One that is used sparsely would be read whole.
    """
    for file in filter(None, [watch() for watch in list(mapped_files)]):
        start, size, present = address_of(memoryview(file)), len(file), 0
        try:
            with open("/proc/self/pagemap", "rb", buffering=0) as table:
                for index in range(_SAMPLED_PAGES):
                    table.seek((start + index * size // _SAMPLED_PAGES) // os.sysconf("SC_PAGESIZE") * 8)
                    present += table.read(8)[-1] >> 7
        except (OSError, IndexError):
            return
        if present >= 0.75 * _SAMPLED_PAGES:
            mapped_files.discard(ref(file))
            libc.madvise(c_void_p(start), c_size_t(size), _MADV_COLLAPSE)


class Driver:
    """The memory of one device. This class is the CPU's, and each file of devices/ has a subclass.

    Elsewhere an `address` is the driver's handle of a whole buffer. Work runs in the order given.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.unwritten: set[int] = set()  # watched addresses that nothing has written to since

    def __str__(self) -> str:
        kind, index = self.device
        return "the CPU" if kind == CPU else f"{DEVICE_NAMES[kind]}:{index}"

    def allocate(self, size: int, alignment: int = ALIGNMENT, zeroed: bool = False) -> Any:
        """An owner of new memory, with its `address` and `size`."""
        return Block(size, alignment, zeroed)

    def transfer(self, tensor: Tensor, compact: int, gather: bool) -> None:
        """Copy the elements to a compact block of the CPU's if `gather`, otherwise from it."""
        address = tensor.data_ptr
        if tensor.byte_strides is not None:
            _copy_strided(address, tensor.shape, tensor.byte_strides, tensor.dtype.itemsize, compact, gather)
        elif tensor.nbytes:
            ctypes.memmove(*((compact, address) if gather else (address, compact)), tensor.nbytes)

    def copy(self, target: Tensor, source: Tensor) -> None:
        """Between two of its own tensors, of which at least one is compact."""
        if source.byte_strides is None:
            self.transfer(target, source.data_ptr, gather=False)
        else:
            self.transfer(source, target.data_ptr, gather=True)

    def watch(self, tensor: Tensor) -> None:
        """Add it to `unwritten`, if this driver sees every write."""

    def synchronize(self) -> None:
        """Wait for all the work that has been given."""


HOST = Driver(Device())


def driver_for(device: Device) -> Driver:
    kind, index = device
    if kind == CPU:
        return HOST
    if kind not in _DRIVERS:
        name = DEVICE_NAMES.get(kind, f"device type {kind}")
        raise ValueError(f"{name} is not supported; pyrtmod runs on the CPU and on OpenCL devices")
    driver: Driver = registry.imported(_DRIVERS[kind])(index)
    return driver


class _Buffer(ctypes.Structure):
    """Py_buffer, which is part of the stable ABI."""

    _fields_ = (
        ("buf", c_void_p), ("obj", c_void_p), ("len", c_ssize_t), ("itemsize", c_ssize_t),
        ("readonly", c_int), ("ndim", c_int), ("format", c_char_p),
        ("shape", ctypes.POINTER(c_ssize_t)), ("strides", ctypes.POINTER(c_ssize_t)),
        ("suboffsets", c_void_p), ("internal", c_void_p),
    )  # fmt: skip


_BufferPointer = ctypes.POINTER(_Buffer)
_STRIDES_AND_FORMAT = 0x1C
_get_buffer = python_api("PyObject_GetBuffer", c_int, ctypes.py_object, _BufferPointer, c_int)
_release_buffer = python_api("PyBuffer_Release", None, _BufferPointer)
_gather = python_api("PyBuffer_ToContiguous", c_int, c_void_p, _BufferPointer, c_ssize_t, c_int)
_scatter = python_api("PyBuffer_FromContiguous", c_int, _BufferPointer, c_void_p, c_ssize_t, c_int)
_view_memory = python_api("PyMemoryView_FromMemory", ctypes.py_object, c_void_p, c_ssize_t, c_int)


def address_of(view: memoryview) -> int:
    """Where the first element of a buffer lies."""
    if view.c_contiguous and view.nbytes and not view.readonly:
        return ctypes.addressof(ctypes.c_char.from_buffer(view))
    buffer = _Buffer()
    _get_buffer(view, buffer, _STRIDES_AND_FORMAT)
    address: int = buffer.buf or 0
    _release_buffer(buffer)
    return address


def bytes_at(address: int, size: int) -> memoryview:
    """A writable view that keeps nothing alive."""
    view: memoryview = _view_memory(address, size, 0x200) if size else memoryview(bytearray())
    return view


def copy_twice(source: int, first: int, second: int, size: int) -> None:
    """In pieces, so that the second copy reads from the processor's cache."""
    for start in range(0, size, _PIECE):
        length = min(_PIECE, size - start)
        ctypes.memmove(first + start, source + start, length)
        ctypes.memmove(second + start, first + start, length)


class _ArrayInterface:
    def __init__(self, **fields: object) -> None:
        self.__array_interface__ = {"version": 3, **fields}


def _copy_strided(
    address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int, compact: int, gather: bool
) -> None:
    numpy = sys.modules.get("numpy")
    if numpy is not None and hasattr(numpy, "copyto"):  # many times faster, when it is there anyway
        kind = f"u{itemsize}" if itemsize in (1, 2, 4, 8) else f"V{itemsize}"
        scattered, packed = (
            numpy.asarray(_ArrayInterface(data=(at, False), shape=shape, strides=steps, typestr=f"|{kind}"))
            for at, steps in ((address, strides), (compact, None))
        )
        numpy.copyto(*((packed, scattered) if gather else (scattered, packed)))
        return
    size = itemsize
    for length in shape:
        size *= length
    vector = c_ssize_t * len(shape)
    buffer = _Buffer(address, None, size, itemsize, 0, len(shape), b"B", vector(*shape), vector(*strides))
    if gather:
        _gather(compact, buffer, size, ord("C"))
    else:
        _scatter(buffer, compact, size, ord("C"))


_MAX_SPARE_PER_SIZE = 32
_POOLED_FROM = 32 << 10  # on the CPU, where a smaller bytearray is the cheapest memory of all
keepers: WeakSet[Any] = WeakSet()  # all that hold memory for later calls, until their `clear()`


class Storage:
    """A block on loan from a pool. It goes back only when no tensor, results included, views it."""

    __slots__ = ("address", "size", "driver", "_hold")

    def __init__(self, address: int, size: int, driver: Driver, hold: object) -> None:
        self.address, self.size, self.driver, self._hold = address, size, driver, hold


class StoragePool:
    """Keeps up to `budget` bytes of idle blocks for as long as it lives."""

    def __init__(self, alignment: int, budget: int, driver: Driver = HOST) -> None:
        self.driver = driver
        self._alignment = max(alignment, ALIGNMENT)
        self._budget = budget
        self._spare: dict[int, deque[object]] = {}
        self._bytes = 0  # of the blocks that are spare or will be

    def take(self, size: int) -> Storage:
        if size < _POOLED_FROM and self.driver is HOST:
            room = bytearray(size + self._alignment)
            start = addressof(c_char.from_buffer(room))
            return Storage(start + -start % self._alignment, size, HOST, room)
        # Four sizes per doubling, so that changing shapes reuse blocks instead of piling them up.
        step = 1 << max(size.bit_length() - 3, 8)
        capacity = size + -size % step
        try:
            spare = self._spare[capacity]
            block: Any = spare.pop()
        except LookupError:
            spare = self._place_for(capacity)
            block = self.driver.allocate(capacity, self._alignment)
        return Storage(block.address, size, self.driver, WhenDropped(spare.append, block))

    def clear(self) -> None:
        """Free the idle blocks, and disown those on loan."""
        spare, self._spare, self._bytes = self._spare, {}, 0
        for blocks in list(spare.values()):
            blocks.clear()

    def _place_for(self, capacity: int) -> deque[object]:
        """Where a new block goes back to."""
        if capacity > self._budget:
            return deque(maxlen=0)
        if self._bytes + capacity > self._budget:
            self.clear()
        self._bytes += capacity
        keepers.add(self)
        return self._spare.setdefault(capacity, deque(maxlen=_MAX_SPARE_PER_SIZE))


def release_idle() -> None:
    """Free the blocks that are kept for later calls."""
    for keeper in list(keepers):
        keeper.clear()
