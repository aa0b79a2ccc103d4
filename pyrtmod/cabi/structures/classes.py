"""Make the ctypes class of a structure or a union.

ctypes places bit-fields and packed members unlike the compiler, and differently from one Python to
the next. So a class gets true `_fields_` only where ctypes is sure to agree, and otherwise bare
storage of the right size and alignment. Either way, our own descriptors do the reading and writing.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

from pyrtmod.cabi.structures.fields import Field
from pyrtmod.cabi.structures.instances import CheckedRecord, metaclass_for
from pyrtmod.cabi.structures.layout import Layout, Member, lay_out, layout_of
from pyrtmod.cabi.types import Array, CType, Integer, Pointer, Record, Unsupported
from pyrtmod.dso.library import Lease

_UNITS = ctypes.c_uint8, ctypes.c_uint16, ctypes.c_uint32, ctypes.c_uint64, ctypes.c_longdouble
_WORD = ctypes.sizeof(ctypes.c_void_p)
_LARGEST_IN_REGISTERS = 32  # four doubles, on aarch64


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
    name = record.name.removeprefix("struct ").removeprefix("union ")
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
        "__not_by_value__": _why_not_by_value(record, layout, true_fields is not None),
        "__holds_pointers__": any(isinstance(leaf, Pointer) for leaf in _leaves(layout)),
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


def _why_not_by_value(record: Record, layout: Layout, has_true_fields: bool) -> str:
    """Storage is made of integers, which is right wherever C would pass integers or memory."""
    leaves = list(_leaves(layout))
    if not layout.size:
        reason = "is empty"
    elif layout.size > _LARGEST_IN_REGISTERS and layout.alignment <= _WORD:
        return ""
    elif any(isinstance(leaf, (Array, Unsupported)) for leaf in leaves):
        reason = "has a flexible array or a member of an unsupported type"
    elif has_true_fields and not any(_refuses(p.member.type) for p in layout.members):
        return ""
    elif not _is_natural(layout):
        reason = "is packed or has an alignment of its own"
    elif all(isinstance(leaf, (Integer, Pointer)) for leaf in leaves):
        return ""
    else:
        reason = "mixes bit-fields with floating-point members"
    return f"ctypes cannot pass {record} by value, since it {reason}"


def _refuses(type: CType) -> bool:
    return bool(getattr(_element_of(type).ctype, "__not_by_value__", ""))


def _is_natural(layout: Layout) -> bool:
    """Whether it lies as it would with no attribute or pragma, and so do the records in it."""
    members = [Member(p.member.name, p.member.type, p.member.bits) for p in layout.members]
    is_union = len(members) > 1 and not any(placed.bit_offset for placed in layout.members)
    natural = lay_out(members, is_union)
    if (natural.size, natural.alignment) != (layout.size, layout.alignment):
        return False
    if [p.bit_offset for p in natural.members] != [p.bit_offset for p in layout.members]:
        return False
    elements = (_element_of(member.type) for member in members)
    return all(_is_natural(layout_of(type)) for type in elements if isinstance(type, Record))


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
