"""ctypes classes as plain data, since most of them do not pickle."""

from __future__ import annotations

import ctypes
from typing import Any

from pyrtmod.cabi.types.base import FUNCTION_POINTER

_OPTIONS = "_pack_", "_align_", "_layout_", "__not_by_value__", "__holds_pointers__"
_SIMPLE = {
    ctype._type_: ctype
    for name, ctype in vars(ctypes).items()
    if name.startswith("c_") and isinstance(getattr(ctype, "_type_", None), str)
}


def flatten(ctype: Any, by_layout: bool) -> Any:
    """Structures travel as references to their classes, or `by_layout` where those are absent."""
    if not isinstance(ctype, type):
        return ctype
    details: Any = ctype
    if issubclass(ctype, ctypes._SimpleCData):
        return "simple", details._type_
    if issubclass(ctype, ctypes.Array):
        return "array", flatten(details._type_, by_layout), details._length_
    if issubclass(ctype, ctypes._Pointer):
        # Only its size matters to a layout, and it may point back to the structure that holds it.
        is_opaque = by_layout and issubclass(details._type_, (ctypes.Structure, ctypes.Union))
        return ("simple", "P") if is_opaque else ("pointer", flatten(details._type_, by_layout))
    if issubclass(ctype, FUNCTION_POINTER):
        return "function", *(
            flatten(t, by_layout) for t in (details._restype_, *details._argtypes_)
        )
    if not by_layout or not issubclass(ctype, (ctypes.Structure, ctypes.Union)):
        return ctype
    fields = [
        (name, flatten(type, by_layout), *bits)
        for base in reversed(ctype.__mro__)
        for name, type, *bits in vars(base).get("_fields_", ())
    ]
    options = {key: getattr(ctype, key) for key in _OPTIONS if hasattr(ctype, key)}
    if hasattr(ctype, "_members_"):
        members = [
            (start, flatten(type, by_layout), bits) for start, type, bits in details._members_
        ]
        options["_members_"] = members
    return "layout", ctype.__name__, issubclass(ctype, ctypes.Union), options, fields


def rebuild(record: Any) -> Any:
    if not isinstance(record, tuple):
        return record
    kind, *parts = record
    if kind == "simple":
        return _SIMPLE[parts[0]]
    if kind == "array":
        return rebuild(parts[0]) * parts[1]
    if kind == "pointer":
        return ctypes.POINTER(rebuild(parts[0]))
    if kind == "function":
        return ctypes.CFUNCTYPE(*map(rebuild, parts))
    name, is_union, options, fields = parts
    if "_members_" in options:
        members = [(start, rebuild(type), bits) for start, type, bits in options["_members_"]]
        options = {**options, "_members_": members}
    if fields:
        options = {**options, "_fields_": [(n, rebuild(t), *bits) for n, t, *bits in fields]}
    return type(name, (ctypes.Union if is_union else ctypes.Structure,), options)
