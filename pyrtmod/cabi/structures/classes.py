"""Make the ctypes class of a structure or a union.

ctypes places bit-fields and packed members unlike the compiler, and differently from one Python to
the next. So a class gets true `_fields_` only where ctypes is sure to agree, and otherwise bare
storage of the right size and alignment. Either way, our own descriptors do the reading and writing.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pyrtmod.cabi.scope import Scope
from pyrtmod.cabi.structures import Layout, Member, Placed, layout_of, size_of
from pyrtmod.cabi.structures.access import (
    ALLOCATOR_ALIGNMENT,
    Access,
    BitFieldAccess,
    FlexibleAccess,
    RecordAccess,
    access_for,
    allocate,
    array_access,
    copy_memory,
)
from pyrtmod.cabi.types import Array, CType, Integer, Record, Unsupported
from pyrtmod.dso.library import LibraryHandle
from pyrtmod.errors import did_you_mean, plural

_UNITS = ctypes.c_uint8, ctypes.c_uint16, ctypes.c_uint32, ctypes.c_uint64, ctypes.c_longdouble
_LARGEST_ALIGNMENT = 16  # that ctypes knows of on every Python
_LARGEST_IN_REGISTERS = 64  # four long doubles, on aarch64


def class_for(record: Record, layout: Layout, scope: Scope) -> type:
    """Calls into the library of `scope` raise the exceptions of callbacks stored in fields."""
    library_handle = scope.library_handle()
    name = record.short_name
    direct = [
        Field(name, placed, library_handle)
        for placed in layout.members
        if placed.member.name or placed.member.is_anonymous
    ]
    named: dict[str, Field] = {}
    for placed in layout.named():
        if placed.member.name in named:
            raise ValueError(f"{record} has two members named {placed.member.name!r}")
        named[placed.member.name] = Field(name, placed, library_handle)

    base: Any = ctypes.Union if layout.is_union else ctypes.Structure
    true_fields = _true_fields(layout, direct, base)
    namespace = {
        "__module__": "pyrtmod",
        "__doc__": _describe(record, layout),
        "__layout__": layout,
        "__members__": named,
        "__positional__": direct,
        "__alias__": staticmethod(functools.partial(_field_by_macro, scope, record, library_handle)),
        "__holds_pointers__": any(member.type.holds_pointers() for member, _ in layout.members),
        "__not_by_value__": next(_obstacles(layout), ""),
        "_members_": _true_members(layout, direct),
        **(_storage(layout) if true_fields is None else {"_fields_": true_fields}),
    }
    cls: type = _metaclass_for(base)(name, (CheckedRecord, base), namespace)
    for field in named.values():
        field.native = vars(cls).get(field.name) if true_fields else None
        setattr(cls, field.name, field)
    return cls


def _true_fields(layout: Layout, fields: Sequence[Field], base: Any) -> list[Any] | None:
    """None unless ctypes, told nothing but the members' types, arrives at this layout."""
    if any(placed.member.bits is not None for placed in layout.members):
        return None
    entries = [(f.name or f"(anonymous {i})", f.access.storage) for i, f in enumerate(fields)]
    trial: Any = type("trial", (base,), {"_fields_": entries})
    offsets = [getattr(trial, name).offset for name, _ in entries]
    expected = layout.size, layout.alignment, [field.offset for field in fields]
    return entries if (ctypes.sizeof(trial), ctypes.alignment(trial), offsets) == expected else None


def _storage(layout: Layout) -> dict[str, Any]:
    fitting = (unit for unit in _UNITS if ctypes.alignment(unit) <= layout.alignment)
    unit = max(fitting, key=ctypes.alignment)
    namespace: dict[str, Any] = {"_fields_": [("(storage)", unit * (layout.size // ctypes.sizeof(unit)))]}
    if layout.alignment > ctypes.alignment(unit):
        namespace["_align_"] = layout.alignment  # ctypes knows it from Python 3.13
    return namespace


def _describe(record: Record, layout: Layout) -> str:
    lines = [f"{record}: {layout.size} bytes, aligned to {layout.alignment}.", ""]
    for placed in layout.named():
        name, type, bits, *_ = placed.member
        width = f":{bits}" if bits else ""
        lines.append(f"{placed.offset:>6}  {name}: {type}{width}")
    return "\n".join(lines)


class Field:
    """The descriptor of one member. A bit-field starts at bit `bit_offset` of byte `offset`."""

    def __init__(self, record_name: str, placed: Placed, library_handle: LibraryHandle | None) -> None:
        member = placed.member
        self.name = member.name
        self.offset, self.bit_offset = divmod(placed.bit_offset, 8)
        self.is_bit_field = member.bits is not None
        self.access: Access
        if member.bits is not None and isinstance(member.type, Integer):
            self.access = BitFieldAccess(member.type, self.bit_offset, member.bits)
        else:
            self.access = access_for(member.type, library_handle)
        self.size = self.access.size
        self.bit_size = member.bits or 8 * self.size
        self.label = f"{record_name}.{member.name or '(anonymous)'}"
        # What the class shows, if ctypes has a descriptor: `_anonymous_` takes no other kind.
        self.native: Any = None

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self.native or self
        return self.access.get(instance, self.offset)

    def __set__(self, instance: Any, value: Any) -> None:
        self.access.assign(instance, self.offset, value, self.label)

    def __repr__(self) -> str:
        return f"<Field {self.label}: {self.access.type}, offset {self.offset}>"


@functools.cache
def _metaclass_for(base: Any) -> Any:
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
            with suppress(TypeError, ValueError):  # setting the field raises it, with its name
                count = flexible.access.sized(0).count_of(given[0])
                size = max(size, flexible.offset + count * flexible.access.element.size)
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
        pointers = [field.offset + at for field in cls.__positional__ for at in field.access.pointer_offsets]
        if flexible := _flexible_field(cls):
            array = flexible.access.sized(flexible.access.room(self, flexible.offset) or 0)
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


def _flexible_field(cls: type[CheckedRecord]) -> Any:
    last = cls.__positional__[-1] if cls.__positional__ else None
    return last if last and isinstance(last.access, FlexibleAccess) else None


def _no_field(cls: type[CheckedRecord], name: str) -> str:
    return f"{cls.__name__} has no field {name!r}{did_you_mean(name, cls.__members__)}"


def _true_members(layout: Layout, fields: Sequence[Field]) -> list[tuple[int, Any, int]]:
    """For the calls that pass it by value, to which its `_fields_` may be no guide."""
    members = [(8 * f.offset, f.access.storage, 0) for f in fields if not f.is_bit_field]
    for member, bit_offset in layout.members:  # unnamed bit-fields count too
        if member.bits:
            members.append((bit_offset, member.type.ctype or ctypes.c_uint64, member.bits))
    return members


def _obstacles(layout: Layout) -> Iterator[str]:
    """What the record is, if its registers do not follow from its members."""
    if layout.size and _is_padding(layout):
        yield "a structure of nothing but unnamed bit-fields"
    if layout.alignment > _LARGEST_ALIGNMENT:
        yield f"a structure that is aligned to {layout.alignment} bytes"
    if layout.size <= _LARGEST_IN_REGISTERS:
        yield from _in_members(layout, 0)


def _is_padding(layout: Layout) -> bool:
    for placed in layout.named():
        type = placed.member.type
        while isinstance(type, Array):
            type = type.element
        if not (isinstance(type, Record) and _is_padding(layout_of(type))):
            return False
    return True


def _in_members(layout: Layout, offset: int) -> Iterator[str]:
    """Compilers differ on such bit-fields: gcc takes some of them for ordinary integers."""
    for placed in layout.members:
        member = placed.member
        if member.bits == 0 and layout.is_union:
            yield "a small structure with a bit-field of no width in a union"
        elif member.bits and offset % size_of(member.type):
            yield "a small structure with bit-fields in a misaligned member"
        yield from _in_type(member.type, offset + placed.offset)


def _in_type(type: CType, offset: int) -> Iterator[str]:
    if isinstance(type, Record):
        yield from _in_members(layout_of(type), offset)
    elif isinstance(type, Array) and type.length:
        for index in range(type.length):
            yield from _in_type(type.element, offset + index * size_of(type.element))
    elif isinstance(type, (Array, Unsupported)):
        yield f"a small structure with a member of type {type}"


def _field_by_macro(scope: Scope, record: Record, library_handle: LibraryHandle | None, name: str) -> Field | None:
    """As `st_mtime` is after `#define st_mtime st_mtim.tv_sec`."""
    if name not in scope.definitions.macros:
        return None
    from pyrtmod.cabi.parse import Cursor
    from pyrtmod.cabi.parse.constants import ConstantEvaluator
    from pyrtmod.cabi.preprocess.macros import expand

    try:
        cursor = Cursor(expand([name], scope.definitions.macros))
        offset, type = ConstantEvaluator(cursor, scope).designated(record)
        cursor.expect("")
        is_inside = 0 <= offset <= size_of(record) - size_of(type)
    except (ValueError, TypeError):
        return None
    placed = Placed(Member(name, type), 8 * offset)
    return Field(record.short_name, placed, library_handle) if is_inside else None
