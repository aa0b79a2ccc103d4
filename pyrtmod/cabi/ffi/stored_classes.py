"""The ctypes classes in a declaration's `types=` as plain data, since most of them do not pickle."""

from __future__ import annotations

import ctypes

from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.ffi.ctypes_types import FUNCTION_POINTER, RECORDS, type_of_class
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.pointers import Array
from pyrtmod.cabi.types.records import Layout, Member, Placed, Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OPTIONS = "_pack_", "_align_", "_layout_"
_SIMPLE = {
    cls._type_: cls
    for name, cls in vars(ctypes).items()
    if name.startswith("c_") and isinstance(getattr(cls, "_type_", None), str)
}


def flattened(cls: Any, by_layout: bool) -> Any:
    """Structures travel as references to their classes, or `by_layout` where those are absent."""
    if not isinstance(cls, type):
        return cls
    details: Any = cls
    if issubclass(cls, ctypes._SimpleCData):
        return "simple", details._type_
    if issubclass(cls, ctypes.Array):
        return "array", flattened(details._type_, by_layout), details._length_
    if issubclass(cls, ctypes._Pointer):
        # Only its size matters to a layout, and it may point back to the structure that holds it.
        is_opaque = by_layout and issubclass(details._type_, RECORDS)
        return ("simple", "P") if is_opaque else ("pointer", flattened(details._type_, by_layout))
    if issubclass(cls, FUNCTION_POINTER):
        return "function", *(flattened(part, by_layout) for part in (details._restype_, *details._argtypes_))
    if not by_layout or not issubclass(cls, RECORDS):
        return cls
    if isinstance(record := getattr(cls, "__c_type__", None), Record) and record.layout:
        return _flattened_type(record)
    options = {key: getattr(cls, key) for key in _OPTIONS if hasattr(cls, key)}
    if fields := [field for base in reversed(cls.__mro__) for field in vars(base).get("_fields_", ())]:
        options["_fields_"] = [(name, flattened(own, True), *bits) for name, own, *bits in fields]
    return "layout", cls.__name__, issubclass(cls, ctypes.Union), options


def _flattened_type(type: CType) -> Any:
    """For a structure from C text, whose `_fields_` may be mere storage."""
    if isinstance(type, Array):
        return "array", _flattened_type(type.element), type.length or 0
    if not isinstance(type, Record):
        return flattened(conversion_of(type).storage, True)
    layout = type.require_layout()
    members = [
        (
            placed.member.name,
            _flattened_type(placed.member.type),
            placed.member.bits,
            placed.bit_offset,
            placed.is_swapped,
        )
        for placed in layout.members
    ]
    return "record", type.name, layout.size, layout.alignment, layout.is_union, members


def rebuilt(flat: Any) -> Any:
    if not isinstance(flat, tuple):
        return flat
    kind, *parts = flat
    if kind == "simple":
        return _SIMPLE[parts[0]]
    if kind == "array":
        return rebuilt(parts[0]) * parts[1]
    if kind == "pointer":
        return ctypes.POINTER(rebuilt(parts[0]))
    if kind == "function":
        return ctypes.CFUNCTYPE(*map(rebuilt, parts))
    if kind == "record":
        name, size, alignment, is_union, members = parts
        placed = [Placed(Member(own, type_of_class(rebuilt(cls)), bits), *place) for own, cls, bits, *place in members]
        return conversion_of(Record(name, lambda: Layout(size, alignment, placed, is_union))).cls
    name, is_union, options = parts
    if "_fields_" in options:
        options = options | {"_fields_": [(own, rebuilt(cls), *bits) for own, cls, *bits in options["_fields_"]]}
    return type(name, (ctypes.Union if is_union else ctypes.Structure,), options)
