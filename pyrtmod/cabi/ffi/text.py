"""Python's text as a C string, and a C string as text that remembers where it came from."""

from __future__ import annotations

import ctypes
import os
import sys

from pyrtmod.cabi.ffi.copies import copies_of
from pyrtmod.cabi.ffi.ctypes_types import address_in
from pyrtmod.process.c_api import python_api

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_utf8_of = python_api("PyUnicode_AsUTF8AndSize", ctypes.c_void_p, ctypes.py_object, ctypes.POINTER(ctypes.c_ssize_t))
# The same without the size. It raises UnicodeEncodeError for a surrogate.
utf8_address = python_api("PyUnicode_AsUTF8", ctypes.c_void_p, ctypes.py_object)


def c_string_for(text: str | os.PathLike[Any], is_wide: bool) -> tuple[int, int]:
    """The address and size of a str or a path with its NUL, which stay valid while that object lives."""
    decoded = text if isinstance(text, str) else os.fsdecode(text)
    if "\0" in decoded:
        raise ValueError("a NUL character would end the C string early; pass bytes if it is meant")
    if is_wide:
        return kept_copy(text, ctypes.create_unicode_buffer(decoded))
    if not isinstance(text, str):
        return kept_copy(text, ctypes.create_string_buffer(os.fsencode(text)))
    size = ctypes.c_ssize_t()
    try:
        return _utf8_of(text, size), size.value + 1  # the str itself keeps this
    except UnicodeEncodeError:
        return kept_copy(text, ctypes.create_string_buffer(text.encode("utf-8", "surrogateescape")))


def kept_copy(source: object, buffer: Any) -> tuple[int, int]:
    """The address and size of `buffer`, or of the equal one that C had for `source` before."""
    copies = copies_of(source, ctypes.sizeof(buffer))
    copy = copies.setdefault(buffer._type_, buffer)
    if bytes(copy) != bytes(buffer):  # the source has changed
        copy = copies[buffer._type_] = buffer
    return ctypes.addressof(copy), ctypes.sizeof(copy)


# As subclasses, these come back from ctypes as they are, and not as their text.
class RawText(ctypes.c_char_p):
    pass


class RawWideText(ctypes.c_wchar_p):
    pass


class CString:
    """A copy of C's text that also stands for its address, since C may want that back, as `free` does."""

    _as_parameter_: Any
    is_const = True

    def stands_for_address(self) -> bool:
        """Const text is often kept past the life of its original, and then only the copy is right."""
        return not self.is_const or _still_holds(self._as_parameter_, self)


class CBytes(bytes, CString):
    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self),)


class CText(str, CString):
    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def text_at(raw: Any, is_const: bool) -> CString | None:
    """What a RawText or a RawWideText points to."""
    if (value := raw.value) is None:
        return None
    text = CBytes(value) if type(value) is bytes else CText(value)
    text._as_parameter_ = raw
    if not is_const:
        text.is_const = False
    return text


def _still_holds(raw: Any, text: Any) -> bool:
    expected = text + b"\0" if isinstance(text, bytes) else bytes(ctypes.create_unicode_buffer(text))
    address = address_in(raw)
    try:
        return _is_mapped(address, len(expected)) and ctypes.string_at(address, len(expected)) == expected
    except OSError:  # how Windows reports memory that is gone
        return False


if sys.platform == "win32":

    def _is_mapped(address: int, size: int) -> bool:
        return True

else:
    _PAGE, _MS_ASYNC = os.sysconf("SC_PAGESIZE"), 1
    _msync = python_api("msync", ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)

    def _is_mapped(address: int, size: int) -> bool:
        """Nothing is to be written back, so all that `msync` does is to check the range."""
        return not _msync(address - address % _PAGE, size + address % _PAGE, _MS_ASYNC)
