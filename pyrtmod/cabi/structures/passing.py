"""What a class tells the calls that pass it by value, for which its `_fields_` may be no guide."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

from pyrtmod.cabi.structures.fields import Field
from pyrtmod.cabi.structures.layout import Layout, layout_of, size_of
from pyrtmod.cabi.types import Array, CType, Record, Unsupported

_LARGEST_ALIGNMENT = 16  # that ctypes knows of on every Python
_LARGEST_IN_REGISTERS = 64  # four long doubles, on aarch64


def passing_attributes(layout: Layout, fields: Sequence[Field]) -> dict[str, Any]:
    """Either the true members, from which the registers follow, or what it is if they do not."""
    if reason := next(_obstacles(layout), None):
        return {"__not_by_value__": reason}
    members = [(8 * f.offset, f.access.storage, 0) for f in fields if not f.is_bit_field]
    for member, bit_offset in layout.members:  # unnamed bit-fields count too
        if member.bits:
            members.append((bit_offset, member.type.ctype or ctypes.c_uint64, member.bits))
    return {"__not_by_value__": "", "_members_": members}


def _obstacles(layout: Layout) -> Iterator[str]:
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
