"""C strings: those made of Python's text, and those that remember where they were read."""

from __future__ import annotations

import ctypes
import os
import sys

from pyrtmod.arrays.memory import python_api

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_BYTES_PER_COPY_SWEPT = 256  # so that sweeping costs about what copying did
_utf8_of = python_api(
    "PyUnicode_AsUTF8AndSize", ctypes.c_void_p, ctypes.py_object, ctypes.POINTER(ctypes.c_ssize_t)
)


class _Copy:
    __slots__ = ("source", "buffer")

    def __init__(self, source: object, buffer: ctypes.Array[Any]) -> None:
        self.source = source
        self.buffer = buffer


class _Copies:
    """A str has no weak references, so each copy holds its source until nothing else does."""

    def __init__(self) -> None:
        self._by_source: dict[tuple[int, type], _Copy] = {}
        self._unswept_bytes = 0

    def keep(self, source: object, buffer: ctypes.Array[Any]) -> ctypes.Array[Any]:
        """`buffer`, or the equal one that C was given for `source` before."""
        key = id(source), buffer._type_
        if key not in self._by_source:
            self._unswept_bytes += ctypes.sizeof(buffer) + _BYTES_PER_COPY_SWEPT // 2
            if self._unswept_bytes >= _BYTES_PER_COPY_SWEPT * len(self._by_source):
                self._sweep()
        copy = self._by_source.setdefault(key, _Copy(source, buffer))
        if bytes(copy.buffer) != bytes(buffer):  # a path-like object may change
            copy.buffer = buffer
        return copy.buffer

    def _sweep(self) -> None:
        self._unswept_bytes = 0
        copies = self._by_source.copy()
        for key, copy in copies.items():
            holders = sum((key[0], kind) in copies for kind in (ctypes.c_char, ctypes.c_wchar))
            if sys.getrefcount(copy.source) <= holders + 1:
                self._by_source.pop(key, None)


_copies = _Copies()


def narrow_text(source: Any) -> tuple[int, int]:
    """The address and size of a str or a path as a C string, valid while `source` lives."""
    if isinstance(source, str):
        _refuse_nul(source)
        size = ctypes.c_ssize_t()
        try:
            return _utf8_of(source, size), size.value + 1  # the str itself keeps this
        except UnicodeEncodeError:
            data = source.encode("utf-8", "surrogateescape")
    else:
        _refuse_nul(os.fsdecode(source))
        data = os.fsencode(source)
    return _kept(source, ctypes.create_string_buffer(data))


def wide_text(source: Any) -> tuple[int, int]:
    text = os.fsdecode(source)
    _refuse_nul(text)
    return _kept(source, ctypes.create_unicode_buffer(text))


def _kept(source: object, buffer: ctypes.Array[Any]) -> tuple[int, int]:
    buffer = _copies.keep(source, buffer)
    return ctypes.addressof(buffer), ctypes.sizeof(buffer)


def _refuse_nul(text: str) -> None:
    if "\0" in text:
        raise ValueError("a NUL character would end the C string early; pass bytes if it is meant")


class CString:
    """Text read from a `char *` that C may want back, as `free` does. As an argument it is that."""

    pointer: Any

    @property
    def _as_parameter_(self) -> Any:
        return self.pointer


class CBytes(bytes, CString):
    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self),)


class CText(str, CString):
    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def text_at(pointer: Any) -> CString:
    is_wide = pointer._type_ is ctypes.c_wchar
    text = CText(ctypes.wstring_at(pointer)) if is_wide else CBytes(ctypes.string_at(pointer))
    text.pointer = pointer
    return text
