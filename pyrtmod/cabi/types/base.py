"""What every C type answers, and what a ctypes class says of the type that it stands for."""

from __future__ import annotations

import ctypes
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.arrays.dtypes import DataType
    from pyrtmod.cabi.calls import Arguments
    from pyrtmod.dso.library import LibraryHandle

    Naming = Callable[["CType"], str]

RECORDS = (ctypes.Structure, ctypes.Union)
FUNCTION_POINTER: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
REFERENCE: Any = type(ctypes.byref(ctypes.c_int()))
CTYPES_DATA: Any = ctypes.Array.__mro__[1]


def _machine() -> str:
    """What decides how C passes values."""
    if sys.platform == "win32":
        return "windows"
    name = os.uname().machine
    if ctypes.sizeof(ctypes.c_void_p) == 4:  # perhaps under a 64-bit kernel
        return {"x86_64": "i686", "aarch64": "arm"}.get(name, name)
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


MACHINE = _machine()
IS_ARM = sys.platform != "darwin" and MACHINE.startswith(("aarch64", "arm"))


class CType:
    """`ctype` is None for a type without a layout, and a pointer to that takes any memory."""

    is_byte = is_function = False
    hint = "typing.Any"
    result_hint = ""  # if it differs
    converts_results = False  # whether they need `from_c`
    dtype_codes: tuple[int, ...] = ()  # of the arrays that hold it
    buffer_letters = ""  # of the buffers that hold it and have no dtype

    def __init__(self, name: str, ctype: Any = None) -> None:
        self.name = name
        self.ctype = ctype

    def spelled(self, const: bool = False) -> str:
        return f"const {self.name}" if const else self.name

    def __str__(self) -> str:
        return self.spelled()

    def as_ctypes(self) -> Any:
        """The class of a variable or a field of this type."""
        return self.ctype

    def element_ctype(self) -> Any:
        """Its class in an array or behind a pointer."""
        return self.as_ctypes()

    def annotation(self, result: bool = False, name_of: Naming | None = None) -> str:
        """The type hint of an argument or a result. `name_of` may say what a record is called."""
        return (result and self.result_hint) or self.hint

    # As a value

    def why_not_passable(self) -> str | None:
        return None

    def check(self, value: Any) -> Any:
        """`value` as a plain one that fits, as a callback returns it. ctypes would wrap it."""
        raise NotImplementedError

    def to_c(self, value: Any, call: Arguments) -> Any:
        return self.ctype(self.check(value))

    def result_ctype(self) -> Any:
        """How ctypes is to read it as a result."""
        return self.ctype

    def from_c(self, raw: Any, library_handle: LibraryHandle | None = None) -> Any:
        """`library_handle` is that of the library that it comes from, if that is known."""
        return raw

    def argument_ctype(self) -> Any:
        """How ctypes is to read it as a callback's argument."""
        return self.result_ctype()

    def argument_from_c(self, raw: Any) -> Any:
        return self.from_c(raw)

    def holds_pointers(self) -> bool:
        return False

    def exposes_as_result(self) -> bool:
        """Whether Python gets an address by receiving one."""
        return self.holds_pointers()

    def exposes_as_argument(self) -> bool:
        """Whether Python may get an address by passing one."""
        return False

    def fast_step(self, name: str) -> tuple[str, str, str] | None:
        """Source text: what to do first, when the argument is a usual one, and what ctypes gets."""
        return None

    def fast_converter(self) -> Any:
        """What that text calls `as_<name>`."""
        return self.ctype.from_param

    # As a pointer's target

    def accepts_ctypes(self, given: Any) -> bool:
        return self.ctype is None

    def accepts_dtype(self, dtype: DataType) -> bool:
        if self.ctype is None:
            return True
        same_size = dtype.itemsize == ctypes.sizeof(self.ctype) and dtype.lanes == 1
        return same_size and dtype.code in self.dtype_codes

    def accepts_buffer(self, letters: str, itemsize: int) -> bool:
        """Whether it fits, whatever Tensor makes of it: it may hold records or long doubles."""
        if self.ctype is None:
            return letters != "O"
        return itemsize == ctypes.sizeof(self.ctype) and letters[0] in self.buffer_letters

    def text_memory(self, text: Any) -> tuple[int, int]:
        """The address and size of a str or a path, which stay valid while that lives."""
        hint = "; encode it to bytes" if self.is_byte or self is VOID else ""
        raise TypeError(f"expected a buffer, an address or None, not {type(text).__name__}{hint}")

    def fast_formats(self) -> tuple[str, ...]:
        """Those of the buffers that the fast path may borrow."""
        return ()


class Void(CType):
    hint = "None"

    def check(self, value: Any) -> None:
        return None


VOID = Void("void")


class Unsupported(CType):
    """A type whose values Python cannot hold. A pointer to one takes any memory."""

    def __init__(self, name: str, reason: str, size: int | None = None, alignment: int | None = None) -> None:
        super().__init__(name)
        self.reason = reason
        self.size = size
        self.alignment = alignment

    def why_not_passable(self) -> str:
        return self.reason

    def check(self, value: Any) -> Any:
        raise TypeError(self.reason)


def letter_of(ctype: Any) -> str | None:
    """The letter of a simple ctypes class, unless it is swapped like c_double.__ctype_be__."""
    is_swapped = ctype.__name__.endswith(("_be", "_le"))
    return None if is_swapped or not issubclass(ctype, ctypes._SimpleCData) else ctype._type_


def element_of(ctype: Any) -> Any:
    while issubclass(ctype, ctypes.Array):
        ctype = ctype._type_
    return ctype


def parameters_of(function: Any) -> Any:
    """The classes that a ctypes function, or its class, says that it takes."""
    return getattr(function, "_argtypes_", None) or ()


def has_c_type(ctype: Any) -> bool:
    """Whether a ctypes class stands for a type that can be declared."""
    if not isinstance(ctype, type):
        return False
    details: Any = ctype
    if issubclass(ctype, (ctypes._Pointer, ctypes.Array)):
        return has_c_type(details._type_)
    if issubclass(ctype, FUNCTION_POINTER):
        parts = details._restype_, *parameters_of(ctype)
        return all(has_c_type(part) for part in parts if part is not None)
    return issubclass(ctype, RECORDS) or letter_of(ctype) in tuple("bBhHiIlLqQ?fdgcuPzZ")


def holds_pointers(ctype: Any) -> bool:
    ctype = element_of(ctype)
    if hasattr(ctype, "__holds_pointers__"):
        return bool(ctype.__holds_pointers__)
    if issubclass(ctype, RECORDS):
        return any(map(holds_pointers, member_classes(ctype)))
    is_typed = issubclass(ctype, (ctypes._Pointer, FUNCTION_POINTER))
    return is_typed or letter_of(ctype) in ("P", "z", "Z")


def fields_of(ctype: Any) -> list[Any]:
    """Those of its bases too."""
    return [field for base in reversed(ctype.__mro__) for field in vars(base).get("_fields_", ())]


def member_classes(ctype: Any) -> list[Any]:
    return [member[1] for member in getattr(ctype, "_members_", fields_of(ctype))]


class Code:
    """What a ctypes function points to, for which ctypes has no class."""


def pointee_class(ctype: Any) -> Any:
    """What a ctypes class points to; None for c_void_p, and for what is no pointer."""
    if issubclass(ctype, ctypes._Pointer):
        return ctype._type_
    if issubclass(ctype, FUNCTION_POINTER):
        return Code
    return {"z": ctypes.c_char, "Z": ctypes.c_wchar}.get(letter_of(ctype) or "")
