"""How the classes of structures and unions, and their instances, differ from ctypes' own."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyrtmod.cabi.structures.aggregates import (
    FlexibleAccess,
    RecordAccess,
    array_access,
    copy_memory,
    pointer_offsets_of,
)
from pyrtmod.cabi.structures.fields import Field
from pyrtmod.cabi.structures.layout import Layout
from pyrtmod.cabi.structures.ownership import ALLOCATOR_ALIGNMENT, allocate
from pyrtmod.cabi.types import Record
from pyrtmod.errors import did_you_mean, plural


@functools.cache
def metaclass_for(base: Any) -> Any:
    class RecordClass(type(base)):  # type: ignore[misc]
        """Makes `cls * 3` an array whose elements are aligned, and are set as fields are."""

        def __mul__(cls: Any, length: int) -> Any:
            plain = type(cls).plain_array(cls, length)
            if "__checked__" not in vars(plain):
                element = RecordAccess(Record(cls.__name__, cls))
                plain.__checked__ = array_access(element, length).checked_class
            return plain.__checked__

        __rmul__ = __mul__

        def plain_array(cls, length: int) -> Any:
            return super().__mul__(length)

        def from_buffer_copy(cls: Any, source: Any, offset: int = 0) -> Any:
            duplicate = super().from_buffer_copy(source, offset)
            is_aligned = ctypes.addressof(duplicate) % cls.__layout__.alignment == 0
            return duplicate if is_aligned else duplicate.__copy__()

    return RecordClass


class CheckedRecord:
    """Mixed into each class. Its own names are dunders, which C reserves, so no member has one."""

    __layout__: Layout
    __members__: Mapping[str, Field]  # with those of anonymous members
    __positional__: Sequence[Field]
    __alias__: Callable[[str], Field | None]
    __not_by_value__: str  # what it is, if that cannot be passed by value
    __holds_pointers__: bool

    def __init_subclass__(cls) -> None:
        if "_fields_" in vars(cls) and "__layout__" not in vars(cls):
            raise TypeError(
                f"{cls.__name__} cannot add fields to a structure from C text; "
                "make that the first field of a ctypes.Structure instead"
            )

    def __new__(cls, /, *values: Any, **named: Any) -> Any:
        size = ctypes.sizeof(cls)  # type: ignore[arg-type]
        if flexible := _flexible_field(cls):
            given = values[len(cls.__positional__) - 1 :] or [named.get(flexible.name, ())]
            size = max(size, _end_with(flexible, given[0]))
        return _zeroed(cls, size)

    def __init__(self, /, *values: Any, **named: Any) -> None:
        cls, positional = type(self), self.__positional__
        if len(values) > len(positional):
            limit = plural(len(positional), "value")
            raise TypeError(f"{cls.__name__}() takes at most {limit}, not {len(values)}")
        for field, value in zip(positional, values, strict=False):
            if field.name in named:
                raise TypeError(f"{cls.__name__}() got two values for {field.name!r}")
            field.__set__(self, value)
        for name, value in named.items():
            if not hasattr(cls, name) and not _alias(cls, name):
                raise TypeError(_no_field(cls, name))
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        cls = type(self)
        is_users_subclass = "__layout__" not in vars(cls)
        if name in self.__members__ or hasattr(cls, name) or _alias(cls, name) or is_users_subclass:
            super().__setattr__(name, value)
        else:
            raise AttributeError(_no_field(cls, name))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # ctypes and NumPy ask for such names on every call
            raise AttributeError(f"{type(self).__name__} has no field {name!r}")
        if field := _alias(type(self), name):
            return field.__get__(self)
        raise AttributeError(_no_field(type(self), name))

    def __copy__(self: Any) -> Any:
        """As in C, the copy points to the same things."""
        cls, size = type(self), ctypes.sizeof(self)
        pointers = pointer_offsets_of(Record(cls.__name__, cls))
        flexible = _flexible_field(cls)
        if flexible and isinstance(access := flexible.access, FlexibleAccess):
            array = access.sized(access.room(self, flexible.offset) or 0)
            size = max(size, flexible.offset + array.size)
            pointers += [flexible.offset + at for at in array.pointer_offsets]
        duplicate = _zeroed(cls, size)
        copy_memory(self, duplicate, 0, size, pointers)
        return duplicate

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __repr__(self) -> str:
        fields = self.__members__.values()
        shown = (f"{field.name}={field.access.shown(self, field.offset)}" for field in fields)
        return f"{type(self).__name__}({', '.join(shown)})"


def _alias(cls: type[CheckedRecord], name: str) -> Field | None:
    """It joins the class when it is first used, since a header has too many macros to search."""
    if field := cls.__alias__(name):
        setattr(cls, name, field)
    return field


def _zeroed(cls: Any, size: int) -> Any:
    alignment = cls.__layout__.alignment
    if alignment > ALLOCATOR_ALIGNMENT:
        return allocate(cls, size, alignment)
    instance = super(CheckedRecord, cls).__new__(cls)
    if size > (before := ctypes.sizeof(cls)):
        ctypes.resize(instance, size)
        ctypes.memset(ctypes.addressof(instance) + before, 0, size - before)
    return instance


def _flexible_field(cls: type[CheckedRecord]) -> Field | None:
    last = cls.__positional__[-1] if cls.__positional__ else None
    return last if last and isinstance(last.access, FlexibleAccess) else None


def _end_with(flexible: Field, value: Any) -> int:
    access: Any = flexible.access
    try:
        return int(flexible.offset + access.sized(0).count_of(value) * access.element.size)
    except (TypeError, ValueError):
        return 0  # setting the field raises it again, with the field's name


def _no_field(cls: type[CheckedRecord], name: str) -> str:
    return f"{cls.__name__} has no field {name!r}{did_you_mean(name, cls.__members__)}"
