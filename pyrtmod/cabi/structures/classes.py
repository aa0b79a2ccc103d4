"""Make the ctypes class of a structure or a union.

ctypes places bit-fields and packed members unlike the compiler, and differently from one Python to
the next. So a class gets true `_fields_` only where ctypes is sure to agree, and otherwise bare
storage of the right size and alignment. Either way, our own descriptors do the reading and writing.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from pyrtmod.cabi.structures.fields import Field
from pyrtmod.cabi.structures.instances import CheckedRecord, metaclass_for
from pyrtmod.cabi.structures.layout import Layout, Member, Placed, lay_out
from pyrtmod.cabi.structures.passing import passing_attributes
from pyrtmod.cabi.types import Array, CType, Record
from pyrtmod.dso.library import Lease

_UNITS = ctypes.c_uint8, ctypes.c_uint16, ctypes.c_uint32, ctypes.c_uint64, ctypes.c_longdouble


def make_class(
    record: Record,
    members: Sequence[Member],
    is_union: bool = False,
    pack: int = 0,
    packed: bool = False,
    alignment: int = 0,
    ms_bitfields: bool | None = None,
    lease: Lease | None = None,
    find_alias: Callable[[str], Placed | None] = lambda name: None,
) -> type:
    """`lease` is the library whose calls raise the exceptions of callbacks stored in fields.

    `find_alias` is asked about each name that is no member's.
    """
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

    def alias(wanted: str) -> Field | None:
        placed = find_alias(wanted)
        return placed and Field(name, placed, lease)

    base: Any = ctypes.Union if is_union else ctypes.Structure
    true_fields = _true_fields(layout, direct, base)
    namespace = {
        "__module__": "pyrtmod",
        "__doc__": _describe(record, layout),
        "__layout__": layout,
        "__members__": named,
        "__positional__": direct,
        "__alias__": staticmethod(alias),
        "__holds_pointers__": any(_holds_pointers(member.type) for member in members),
        **passing_attributes(layout, direct),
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


def _holds_pointers(type: CType) -> bool:
    return _holds_pointers(type.element) if isinstance(type, Array) else type.holds_pointers()


def _describe(record: Record, layout: Layout) -> str:
    lines = [f"{record}: {layout.size} bytes, aligned to {layout.alignment}.", ""]
    for placed in layout.named():
        name, type, bits, *_ = placed.member
        width = f":{bits}" if bits else ""
        lines.append(f"{placed.offset:>6}  {name}: {type}{width}")
    return "\n".join(lines)
