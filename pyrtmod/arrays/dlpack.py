"""The DLPack structs and capsules."""

from __future__ import annotations

import ctypes
import struct
import sys
from ctypes import c_char_p, c_int, c_void_p, py_object

from pyrtmod.arrays import loans
from pyrtmod.arrays.allocator import free, libc, malloc
from pyrtmod.arrays.dtypes import CPU, dtype_of_numbers
from pyrtmod.binary.reader import RecordFormat
from pyrtmod.process.c_api import immortalize, python_api
from pyrtmod.process.references import Reference

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pyrtmod.arrays.dtypes import DataType

    # Address, shape, dtype, and strides in bytes (None if not given).
    Description = tuple[int, tuple[int, ...], DataType, tuple[int, ...] | None]

MAX_DIMENSIONS = 64
_DLTENSOR = RecordFormat("@", "data:P device:i index:i rank:i code:B bits:B lanes:H shape:P strides:P offset:Q")
DLTensorWords = ctypes.c_size_t * (_DLTENSOR.size // ctypes.sizeof(ctypes.c_size_t))
_VERSIONED_HEAD = RecordFormat("@", "major:I minor:I context:P deleter:P flags:Q")
_LEGACY_TAIL = RecordFormat("@", "context:P deleter:P")
READ_ONLY, IS_COPIED = 1, 2
_PINNED_HOST_DEVICES = (3, 11)  # page-locked CPU memory of CUDA and ROCm
_CAPSULE_NAMES = {True: b"dltensor_versioned", False: b"dltensor"}
_USED_NAMES = {True: b"used_dltensor_versioned", False: b"used_dltensor"}
immortalize((_CAPSULE_NAMES, _USED_NAMES))  # a capsule only points to its name

_new_capsule = python_api("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
_is_capsule = python_api("PyCapsule_IsValid", c_int, py_object, c_char_p)
_capsule_pointer = python_api("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
_rename_capsule = python_api("PyCapsule_SetName", c_int, py_object, c_char_p)
_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)

# The deleter of what we lend. C's `time` overwrites the word its argument points to, and unlike a
# Python callback it is safe on any thread and after shutdown.
_MARK_RETURNED = ctypes.cast(libc["_time64" if sys.platform == "win32" else "time"], c_void_p).value


def compact_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, step = [], 1
    for length in reversed(shape):
        strides.append(step)
        step *= length
    return tuple(reversed(strides))


def describe(
    address: int,
    shape: Sequence[int],
    numbers: tuple[int, int, int],
    strides: Sequence[int],
    device: tuple[int, int] = (CPU, 0),
    offset: int = 0,
) -> ctypes.Array[ctypes.c_int64]:
    """A DLTensor followed by its shape and its strides in elements."""
    rank = len(shape)
    words = (ctypes.c_int64 * (_DLTENSOR.size // 8 + 2 * rank))()
    shape_at = ctypes.addressof(words) + _DLTENSOR.size
    fields = address, *device, rank, *numbers, shape_at, shape_at + 8 * rank, offset
    _DLTENSOR.struct.pack_into(words, 0, *fields)
    struct.pack_into(f"{2 * rank}q", words, _DLTENSOR.size, *shape, *strides)
    return words


def require_cpu(device_type: int) -> None:
    if device_type != CPU and device_type not in _PINNED_HOST_DEVICES:
        raise ValueError(f"the tensor is on device type {int(device_type)}, not the CPU; copy it there first")


def head_of(dltensor: int) -> Any:
    return _DLTENSOR.unpack(ctypes.string_at(dltensor, _DLTENSOR.size))


def device_type_of(dltensor: int) -> int:
    return int(head_of(dltensor).device)


def read_layout(dltensor: int, has_data: bool = True, on_cpu: bool = True) -> Description:
    if not dltensor:
        raise ValueError("the tensor is a NULL pointer")
    data, device, _, rank, code, bits, lanes, shape_at, strides_at, offset = _DLTENSOR.struct.unpack(
        ctypes.string_at(dltensor, _DLTENSOR.size)
    )
    if on_cpu:
        require_cpu(device)
    if not 0 <= rank <= MAX_DIMENSIONS or (rank and not shape_at):
        raise ValueError(f"the tensor's shape is malformed: it claims {rank} dimensions")
    dtype = dtype_of_numbers(code, bits, lanes)
    vector = ctypes.c_int64 * rank
    shape = tuple(vector.from_address(shape_at)) if rank else ()
    if has_data and not data and all(shape):
        raise ValueError("the tensor has elements but no data")
    steps = vector.from_address(strides_at) if rank and strides_at else None
    return data + offset, shape, dtype, steps and tuple(step * dtype.itemsize for step in steps)


def open_capsule(capsule: object) -> tuple[Description, int, object]:
    """Consume a capsule: its layout, its flags, and the owner of its memory."""
    versioned = bool(_is_capsule(capsule, _CAPSULE_NAMES[True]))
    if not versioned and not _is_capsule(capsule, _CAPSULE_NAMES[False]):
        raise ValueError("it is not a DLPack capsule, or one that was used already")
    start = _capsule_pointer(capsule, _CAPSULE_NAMES[versioned])
    if versioned:
        head = _VERSIONED_HEAD.unpack(ctypes.string_at(start, _VERSIONED_HEAD.size))
        if head.major != 1:
            raise ValueError(f"DLPack version {head.major} is not supported")
        flags, deleter = head.flags, head.deleter
        layout = read_layout(start + _VERSIONED_HEAD.size)
    else:
        tail = ctypes.string_at(start + _DLTENSOR.size, _LEGACY_TAIL.size)
        flags, deleter = 0, _LEGACY_TAIL.unpack(tail).deleter
        layout = read_layout(start)
    _rename_capsule(capsule, _USED_NAMES[versioned])
    return layout, flags, Reference(_Deleter(deleter), start) if deleter else capsule


class ManagedTensor(loans.Loan):
    """A DLManagedTensor or DLManagedTensorVersioned that keeps `owner` alive until deleted."""

    __slots__ = ("address", "_owner", "_versioned", "_first_word", "_initial", "_capsule")

    def __init__(self, owner: object, dltensor: int, flags: int, versioned: bool) -> None:
        content = ctypes.string_at(dltensor, _DLTENSOR.size)
        if versioned:
            content = _VERSIONED_HEAD.pack(major=1, deleter=_MARK_RETURNED, flags=flags) + content
        elif flags & READ_ONLY:
            raise BufferError("a read-only array can only be lent through versioned DLPack")
        else:
            content += _LEGACY_TAIL.pack(deleter=_MARK_RETURNED)
        self.address: int = malloc(len(content))  # so that it outlives the interpreter
        if not self.address:
            raise MemoryError
        ctypes.memmove(self.address, content, len(content))
        self._owner = owner
        self._versioned = versioned
        self._first_word = ctypes.c_uint64.from_address(self.address)
        self._initial = self._first_word.value
        self._capsule: Any = None

    def capsule(self) -> object:
        self._capsule = _new_capsule(self.address, _CAPSULE_NAMES[self._versioned], None)
        return self._capsule

    def cancel(self) -> None:
        """Nobody received it after all."""
        self._first_word.value = self._initial ^ 1

    def is_returned(self) -> bool:
        if self._first_word.value != self._initial:
            return True
        # A capsule that was dropped unconsumed: only this loan and this call still refer to it.
        return (
            self._capsule is not None
            and sys.getrefcount(self._capsule) <= 2
            and bool(_is_capsule(self._capsule, _CAPSULE_NAMES[self._versioned]))
        )

    def settle(self) -> None:
        free(self.address)
        self._owner = None
