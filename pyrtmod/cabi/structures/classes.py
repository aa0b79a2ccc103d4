"""Make the ctypes class of a structure or a union.

ctypes places bit-fields and packed members unlike the compiler, and differently from one Python to
the next. So a class gets true `_fields_` only where ctypes is sure to agree, and otherwise bare
storage of the right size and alignment. Either way, our own descriptors do the reading and writing.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

from pyrtmod.cabi.structures.aggregates import ALLOCATOR_ALIGNMENT
from pyrtmod.cabi.structures.fields import Field
from pyrtmod.cabi.structures.instances import CheckedRecord, metaclass_for
from pyrtmod.cabi.structures.layout import Layout, Member, Placed, lay_out, layout_of
from pyrtmod.cabi.types import Array, CType, Pointer, Record, Unsupported
from pyrtmod.dso.library import Lease

_UNITS = ctypes.c_uint8, ctypes.c_uint16, ctypes.c_uint32, ctypes.c_uint64, ctypes.c_longdouble
_LARGEST_IN_REGISTERS = 64  # four long doubles, on aarch64


def make_class(
    record: Record,
    members: Sequence[Member],
    is_union: bool = False,
    pack: int = 0,
    packed: bool = False,
    alignment: int = 0,
    ms_bitfields: bool | None = None,
    lease: Lease | None = None,
) -> type:
    """`lease` is the library whose calls raise the exceptions of callbacks stored in fields."""
    layout = lay_out(members, is_union, pack, packed, alignment, ms_bitfields)
    name = record.name.split()[-1]
    direct = [
        Field(name, placed, lease)
        for placed in layout.members
        if placed.member.name or placed.member.is_anonymous
    ]
    named: dict[str, Field] = {}
    for placed in layout.named():
        if placed.member.name in named:
            raise ValueError(f"{record} has two members named {placed.member.name!r}")
        named[placed.member.name] = Field(name, placed, lease)
    base: Any = ctypes.Union if is_union else ctypes.Structure
    true_fields = _true_fields(layout, direct, base)
    namespace = {
        "__module__": "pyrtmod",
        "__doc__": _describe(record, layout),
        "__layout__": layout,
        "__members__": named,
        "__positional__": direct,
        "__not_by_value__": _why_not_by_value(layout),
        "__holds_pointers__": any(isinstance(leaf, Pointer) for leaf in _leaves(layout)),
        "_members_": _true_members(direct, layout),
        **(_storage(layout) if true_fields is None else {"_fields_": true_fields}),
    }
    cls: type = metaclass_for(base)(name, (CheckedRecord, base), namespace)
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
    namespace: dict[str, Any] = {
        "_fields_": [("(storage)", unit * (layout.size // ctypes.sizeof(unit)))]
    }
    if layout.alignment > ctypes.alignment(unit):
        namespace["_align_"] = layout.alignment  # ctypes knows it from Python 3.13
    return namespace


def _true_members(fields: Sequence[Field], layout: Layout) -> list[tuple[int, Any, int]]:
    """What decides how it is passed by value. Unnamed bit-fields count too."""
    plain = [(8 * f.offset, f.access.storage, 0) for f in fields if not f.is_bit_field]
    bit_fields = [p for p in layout.members if p.member.bits]
    return plain + [(p.bit_offset, _bit_field_class(p), p.member.bits or 0) for p in bit_fields]


def _bit_field_class(placed: Placed) -> Any:
    return placed.member.type.ctype or ctypes.c_uint64


def _why_not_by_value(layout: Layout) -> str:
    """What it is, if its members do not tell in which registers it travels."""
    if layout.alignment > ALLOCATOR_ALIGNMENT:
        return f"a structure that is aligned to {layout.alignment} bytes"
    if layout.size <= _LARGEST_IN_REGISTERS:
        for leaf in _leaves(layout):
            if isinstance(leaf, (Array, Unsupported)):
                return f"a small structure with a member of type {leaf}"
    return ""


def _element_of(type: CType) -> CType:
    """A flexible array stays one."""
    while isinstance(type, Array) and type.length:
        type = type.element
    return type


def _leaves(layout: Layout) -> Iterator[CType]:
    """The types at any depth that are no records. A flexible array comes with its element's."""
    pending = [placed.member.type for placed in layout.members]
    seen = set()
    for type in map(_element_of, pending):
        if isinstance(type, Record):
            if type not in seen:
                seen.add(type)
                pending.extend(placed.member.type for placed in layout_of(type).members)
            continue
        if isinstance(type, Array):
            pending.append(type.element)
        yield type


def _describe(record: Record, layout: Layout) -> str:
    lines = [f"{record}: {layout.size} bytes, aligned to {layout.alignment}.", ""]
    for placed in layout.named():
        name, type, bits, *_ = placed.member
        width = f":{bits}" if bits else ""
        lines.append(f"{placed.offset:>6}  {name}: {type}{width}")
    return "\n".join(lines)
