"""Inside the worker: what the parent's stand-in for a pointer, a structure or an array can ask of the real one."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable
from typing import Any

from pyrtmod.cabi.ffi.ctypes_types import CTYPES_DATA, POINTERS, type_of_class
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.pointers import Array, Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.resources.handle import Handle

_OF_A_HANDLE = frozenset(("value", "closed", "close", "detach", "read", "write", "decode"))


class Address(int):
    """A `void *`, which Python holds as an int, but which the parent must get as a pointer."""


def as_read(value: Any, type: CType | None) -> Any:
    """`value`, or each in its list, marked as an Address if it was read from a pointer's place."""
    if isinstance(value, list):
        return [as_read(item, type) for item in value]
    return Address(value) if isinstance(type, Pointer) and isinstance(value, int) else value


def require_storable(value: Any, type: CType | None) -> None:
    """A pointer to the worker's copy of an object would not follow the parent's original."""
    is_copy = isinstance(value, CTYPES_DATA) and getattr(value, "__is_copy__", False)
    if isinstance(type, Pointer) and is_copy and not isinstance(value, POINTERS):
        raise TypeError(f"an isolated module cannot keep a pointer to this process's {value.__class__.__name__}")


def _element_type(data: Any) -> CType | None:
    """What a pointer points to, or an array holds. A structure gives its own type."""
    data = data.value if isinstance(data, Handle) else data
    own = type_of_class(type(data)) if isinstance(data, CTYPES_DATA) else None
    return own.target if isinstance(own, Pointer) else own.element if isinstance(own, Array) else own


def _field_type(data: Any, name: str) -> CType | None:
    record = _element_type(data)
    if not isinstance(record, Record) or record.layout is None:
        return None
    placed = next((placed for placed in record.layout.named() if placed.member.name == name), None)
    placed = placed or (record.scope.member_alias(record, name) if record.scope else None)
    return placed.member.type if placed else None


def hiding_fields(data: Any) -> tuple[str, ...]:
    """In process, only a pointer that owns its memory is a Handle. The others have all their fields."""
    record = None if isinstance(data, Handle) else _element_type(data)
    names = (
        (placed.member.name for placed in record.layout.named()) if isinstance(record, Record) and record.layout else ()
    )
    return tuple(name for name in names if name in _OF_A_HANDLE)


def _get_field(data: Any, name: str) -> Any:
    if (type := _field_type(data, name)) is None and hasattr(data.__class__, name) and name != "contents":
        raise AttributeError(f"a pointer of an isolated module has no field {name!r}")
    return as_read(getattr(data, name), type)


def _set_field(data: Any, name: str, value: Any) -> None:
    if name == "contents":
        raise AttributeError("a pointer of an isolated module cannot be pointed elsewhere")
    require_storable(value, _field_type(data, name))
    setattr(data, name, value)


def _typed(data: Any) -> Any:
    if isinstance(data, int):
        raise TypeError("the pointer has no type; mod.cast() gives it one")
    return data


def _index(index: Any) -> Any:
    return slice(*index) if isinstance(index, tuple) else index


def _get_element(data: Any, index: Any) -> Any:
    return as_read(_typed(data)[_index(index)], _element_type(data))


def _set_element(data: Any, index: Any, value: Any) -> None:
    require_storable(value, _element_type(data))
    _typed(data)[_index(index)] = value


def _elements(data: Any) -> list[Any]:
    if not isinstance(data, ctypes.Array):
        raise TypeError("only an array has an end; p[:n] gives n elements of a pointer")
    elements: list[Any] = as_read(list(data), _element_type(data))
    return elements


def _pointer_of(data: Any) -> Any:
    pointer = data.value if isinstance(data, Handle) else data
    return Address(pointer) if isinstance(pointer, int) else pointer


def _detach(data: Any) -> Any:
    pointer = _pointer_of(data)
    if isinstance(data, Handle):
        data.detach()
    return pointer


OPERATIONS: dict[str, Callable[..., Any]] = {
    "getattr": _get_field,
    "setattr": _set_field,
    "getitem": _get_element,
    "setitem": _set_element,
    "list": _elements,
    "len": len,
    "add": lambda data, count: _typed(data) + count,
    "subtract": lambda data, other: _typed(_pointer_of(data)) - (other if type(other) is int else _pointer_of(other)),
    "equals": lambda data, other: operator.eq(_pointer_of(data), other),
    "bytes": lambda data: bytes(_typed(_pointer_of(data))),
    "decode": lambda data, *how: _typed(_pointer_of(data)).decode(*how),
    "value": _pointer_of,
    "detach": _detach,
}
