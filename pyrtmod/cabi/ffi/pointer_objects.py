"""The pointers that Python holds: ctypes pointers that compare, add and follow fields as C's do."""

from __future__ import annotations

import ctypes
import operator
from struct import Struct

from pyrtmod.cabi.ffi.ctypes_types import POINTERS, address_in
from pyrtmod.cabi.ffi.keep_alive import with_source
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Complex, WideChar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from pyrtmod.cabi.ffi.conversion import Conversion

MAX_ADDRESS = ctypes.c_size_t(-1).value
_FIRST_PAGE = 4096  # never mapped
_pack_address = Struct("P").pack


def is_marker(address: int) -> bool:
    """Whether it is a small number, which means the same in any process and is never followed."""
    return not _FIRST_PAGE <= address <= MAX_ADDRESS - _FIRST_PAGE


def is_special(name: str) -> bool:
    """Whether it is one of Python's own attributes, and so no field."""
    return name.startswith("__") and name.endswith("__")


def pointer_at(cls: Any, address: int, source: object = None) -> Any:
    """A pointer of the class `cls`, which keeps alive the `source` of the memory."""
    pointer = cls.from_buffer_copy(_pack_address(address))
    return pointer if source is None else with_source(pointer, source)


def _address_of_other(other: object) -> int | None:
    if isinstance(other, POINTERS):
        return address_in(other)
    if other is None or type(other) is int:
        return other or 0
    return None


def _comparison(compare: Callable[[int, int], bool]) -> Callable[[Any, object], Any]:
    def method(self: Any, other: object) -> Any:
        address = _address_of_other(other)
        return NotImplemented if address is None else compare(address_in(self), address)

    return method


class CheckedPointer:
    """A C pointer. It is equal to any pointer to the same address, and `int()` gives that address.

    `p[i]` and `p[:n]` read elements, `p[i] = x` checks and writes one, and `p + n` counts elements.
    """

    # Its own names are dunders, which C reserves, so that no field has one.
    __c_type__: Pointer
    __target__: Conversion
    __source__: object = None
    __handle__: object = None  # that owns the memory
    __array_ufunc__ = None  # so that a NumPy integer can be added from the left
    contents: Any

    __eq__ = _comparison(operator.eq)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))

    def __hash__(self) -> int:
        return hash(address_in(self))

    def __int__(self) -> int:
        return address_in(self)

    def __length_hint__(self) -> NoReturn:
        """`list(p)` asks this before it would run off the end. A loop that stops by itself does not."""
        raise ValueError("a pointer has no length; p[:n] gives n elements")

    def __add__(self, count: Any) -> Any:
        if not hasattr(count, "__index__"):
            return NotImplemented
        address = address_in(self) + operator.index(count) * _step_of(self)
        if not 0 <= address <= MAX_ADDRESS:
            raise OverflowError(f"{self!r} + {count} is not an address")
        # A pointer that ctypes made keeps the memory alive itself. Others would pile up in a loop.
        is_owner = self._objects is not None or self._b_base_ is not None  # type: ignore[attr-defined]
        moved = pointer_at(type(self), address, self if is_owner else self.__source__)
        if self.__handle__ is not None:
            moved.__handle__ = self.__handle__
        return moved

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        if isinstance(other, ctypes._Pointer):
            if ctypes.sizeof(other._type_) != (step := _step_of(self)):
                raise TypeError(f"{other!r} cannot be subtracted from {self!r}, which has another type")
            return (address_in(self) - address_in(other)) // step
        return self + -operator.index(other) if hasattr(other, "__index__") else NotImplemented

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice):
            indices = _indices_of(index)
            if len(value) != len(indices):
                raise ValueError(f"expected {len(indices)} elements for the slice, not {len(value)}")
            for position, item in zip(indices, list(value), strict=True):
                self[position] = item
            return
        if self.__c_type__.const:
            raise _const_refusal(self)
        self.__target__.assign(self.contents, operator.index(index) * _step_of(self), value, f"element {index}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "contents" and not is_special(name):
            raise AttributeError(f"{self.__c_type__} has no field {name!r}; p[0] = ... sets what a pointer points to")
        super().__setattr__(name, value)

    def __copy__(self) -> Any:
        return pointer_at(type(self), address_in(self), self)

    def __repr__(self) -> str:
        return f"<{self.__c_type__} {address_in(self):#x}>" if self else f"<{self.__c_type__} NULL>"


def _step_of(pointer: Any) -> int:
    if not (size := ctypes.sizeof(pointer._type_)):
        raise TypeError(f"the size of what {pointer.__c_type__} points to is not known")
    return size


def _indices_of(index: slice) -> range:
    if index.stop is None:
        raise ValueError("a pointer has no length, so its slice needs an end")
    return range(index.start or 0, index.stop, 1 if index.step is None else index.step)


def _const_refusal(pointer: Any) -> TypeError:
    target = pointer.__c_type__.target
    return TypeError(f"{pointer.__c_type__} points to const; to write, use mod.cast({str(Pointer(target))!r}, p)")


class _ConvertingPointer(CheckedPointer):
    """One to elements that ctypes would not read as results are read."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in _indices_of(index)]
        return self.__target__.load(self.contents, operator.index(index) * _step_of(self))


class TextPointer(CheckedPointer):
    """A pointer to characters or bytes. `bytes(p)`, `p.decode()` and `p == b"text"` read it up to a NUL."""

    def __bytes__(self) -> bytes:
        text = _text_of(self)
        return text.encode() if isinstance(text, str) else text

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        """The text up to the first NUL. Raises ValueError for NULL."""
        text = _text_of(self)
        return text if isinstance(text, str) else text.decode(encoding, errors)

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, str if isinstance(self.__c_type__.target, WideChar) else (bytes, bytearray)):
            return super().__eq__(other)
        return bool(self) and _text_of(self) == other

    __hash__ = CheckedPointer.__hash__

    def __radd__(self, count: Any) -> Any:
        if isinstance(count, (bytes, bytearray)):  # which would append the bytes of the address
            raise _not_text(self)
        return self + count


class _CharacterPointer(TextPointer):
    """A pointer to characters. `bytes(p)`, `p.decode()` and `p == b"text"` read it up to a NUL."""

    def __iter__(self) -> NoReturn:
        """It is easily taken for its text, and a loop over it would never end."""
        raise _not_text(self)

    def __contains__(self, part: object) -> NoReturn:
        raise _not_text(self)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"no attribute {name!r}, since {_not_text(self)}")


def _not_text(pointer: CheckedPointer) -> TypeError:
    return TypeError(f"{pointer!r} is a pointer; bytes(p) or p.decode() is its text, and p[:n] gives n elements")


def _text_of(pointer: Any) -> Any:
    if not pointer:
        raise ValueError("NULL pointer access")
    return ctypes.wstring_at(pointer) if pointer._type_ is ctypes.c_wchar else ctypes.string_at(pointer)


class RecordPointer(CheckedPointer):
    """A pointer to a structure or a union, whose fields it has, as with C's `->`."""

    def __getattr__(self, name: str) -> Any:
        if is_special(name) or name == "_as_parameter_":  # ctypes and NumPy ask for such names
            raise AttributeError(f"{self.__c_type__} has no field {name!r}")
        _require_field(self, name)
        # From now on it is found on the class, and read with no Python code in between.
        setattr(type(self), name, property(operator.attrgetter(f"contents.{name}")))
        return getattr(self.contents, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__writable__:
            setattr(self.contents, name, value)
        elif name == "contents" or is_special(name):
            super().__setattr__(name, value)
        else:
            _require_field(self, name)
            if self.__c_type__.const:
                raise _const_refusal(self)
            self.__writable__.add(name)
            setattr(self.contents, name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.__target__.field_names()]

    __target__: Any
    __writable__: set[str]  # the fields that have been found to exist


def _require_field(pointer: RecordPointer, name: str) -> None:
    if not pointer.__target__.has_field(name):
        raise AttributeError(pointer.__target__.no_field(name))


class _PointerClass(type(ctypes._Pointer)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        """ctypes asks this of what is assigned to a field of a user's class, which may be its own plain pointer."""
        return super().__instancecheck__(instance) or type(instance) is cls.__plain__


def pointer_class(type: Pointer, target: Conversion) -> Any:
    """A new class for pointers of this `type`, whose `target` has a class."""
    mixin: Any = CheckedPointer
    if isinstance(type.target, Record):
        mixin = RecordPointer
    elif isinstance(type.target, (Pointer, Complex)):
        mixin = _ConvertingPointer
    elif type.is_text:
        mixin = _CharacterPointer
    elif type.target.is_byte:
        mixin = TextPointer
    plain = ctypes.POINTER(target.element_class)
    members = {
        "_type_": target.const_class if type.const else target.element_class,
        "__module__": "pyrtmod",
        "__doc__": mixin.__doc__,
        "__c_type__": type,
        "__target__": target,
        "__plain__": plain,
        "__writable__": set(),
    }
    return _PointerClass(plain.__name__, (mixin, plain), members)
