"""Between Python's buffers and raw addresses, and copies among those addresses."""

from __future__ import annotations

import ctypes
import sys
from ctypes import addressof, c_char, c_char_p, c_int, c_ssize_t, c_void_p

from pyrtmod.process.c_api import python_api

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_STRIDES_AND_FORMAT, _WRITABLE = 0x1C, 0x200  # PyBUF_RECORDS_RO and PyBUF_WRITE
_PIECE = 256 << 10
_first_byte = c_char.from_buffer


class _PyBuffer(ctypes.Structure):
    """Py_buffer, which is part of the stable ABI."""

    _fields_ = (
        ("buf", c_void_p), ("obj", c_void_p), ("len", c_ssize_t), ("itemsize", c_ssize_t),
        ("readonly", c_int), ("ndim", c_int), ("format", c_char_p),
        ("shape", ctypes.POINTER(c_ssize_t)), ("strides", ctypes.POINTER(c_ssize_t)),
        ("suboffsets", c_void_p), ("internal", c_void_p),
    )  # fmt: skip


_PyBufferPointer = ctypes.POINTER(_PyBuffer)
_get_buffer = python_api("PyObject_GetBuffer", c_int, ctypes.py_object, _PyBufferPointer, c_int)
_release_buffer = python_api("PyBuffer_Release", None, _PyBufferPointer)
_gather = python_api("PyBuffer_ToContiguous", c_int, c_void_p, _PyBufferPointer, c_ssize_t, c_int)
_scatter = python_api("PyBuffer_FromContiguous", c_int, _PyBufferPointer, c_void_p, c_ssize_t, c_int)
_view_memory = python_api("PyMemoryView_FromMemory", ctypes.py_object, c_void_p, c_ssize_t, c_int)


def address_of(view: memoryview) -> int:
    """Where the first element of a buffer lies."""
    if view.c_contiguous and view.nbytes and not view.readonly:
        return addressof(_first_byte(view))
    buffer = _PyBuffer()
    _get_buffer(view, buffer, _STRIDES_AND_FORMAT)
    address: int = buffer.buf or 0
    _release_buffer(buffer)
    return address


def bytes_at(address: int, size: int) -> memoryview:
    """A writable view that keeps nothing alive."""
    view: memoryview = _view_memory(address, size, _WRITABLE) if size else memoryview(bytearray())
    return view


def copy_twice(source: int, first: int, second: int, size: int) -> None:
    """Copy to two places. In pieces, so that the second copy reads from the processor's cache."""
    for start in range(0, size, _PIECE):
        length = min(_PIECE, size - start)
        ctypes.memmove(first + start, source + start, length)
        ctypes.memmove(second + start, first + start, length)


class _ArrayInterface:
    def __init__(self, **fields: object) -> None:
        self.__array_interface__ = {"version": 3, **fields}


def copy_strided(
    address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int, compact: int, gather: bool
) -> None:
    """Copy the elements at `address` to the block at `compact` if `gather`, and otherwise from it."""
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
    buffer = _PyBuffer(address, None, size, itemsize, 0, len(shape), b"B", vector(*shape), vector(*strides))
    if gather:
        _gather(compact, buffer, size, ord("C"))
    else:
        _scatter(buffer, compact, size, ord("C"))
