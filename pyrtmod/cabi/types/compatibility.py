"""Whether two types are one, though different headers or modules may define them."""

from __future__ import annotations

from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.cabi.types.pointers import Array, Pointer
from pyrtmod.cabi.types.records import Placed, Record
from pyrtmod.cabi.types.scalars import Bool, Complex, Integer, Number

# Without a header, `FILE` is known by that name and not by the tag that the C library gives it.
_TAGS_OF_FILE = {"FILE", "_IO_FILE", "__sFILE", "_iobuf"}


def are_compatible(first: CType, second: CType) -> bool:
    """As C compares the types of two source files, but ignoring `const` and what is only a name.

    Numbers of one kind, size and sign are the same. Records are if they have the same name and
    members, or if one of them is opaque. What a member points to is compared by its name alone,
    so that comparing two structures does not read every structure that they lead to.
    """
    return _are_compatible(first, second, is_member=False)


def _are_compatible(first: CType, second: CType, is_member: bool) -> bool:
    if first is second:
        return True
    if isinstance(first, Pointer) and isinstance(second, Pointer):
        if is_member and isinstance(first.target, Record) and isinstance(second.target, Record):
            return have_same_name(first.target, second.target)
        return _are_compatible(first.target, second.target, is_member)
    if isinstance(first, Array) and isinstance(second, Array):
        same_length = first.length == second.length or None in (first.length, second.length)
        return same_length and _are_compatible(first.element, second.element, is_member)
    if isinstance(first, Record) and isinstance(second, Record):
        return _are_same_record(first, second)
    if isinstance(first, Signature) and isinstance(second, Signature):
        own, others = (first.result, *first.parameters), (second.result, *second.parameters)
        same_shape = (len(own), first.variadic, first.convention) == (len(others), second.variadic, second.convention)
        return same_shape and all(_are_compatible(a.type, b.type, is_member) for a, b in zip(own, others, strict=True))
    return _kind(first) == _kind(second)


def _kind(type: CType) -> object:
    if isinstance(type, Integer):
        return Integer, type.size, type.is_signed, isinstance(type, Bool)
    if isinstance(type, (Number, Complex)):
        return type.__class__, type.size
    return type.__class__, type.name


def have_same_name(first: Record, second: Record) -> bool:
    names = {first.short_name, second.short_name}
    return len(names) == 1 or names <= _TAGS_OF_FILE


def _are_same_record(first: Record, second: Record) -> bool:
    if not have_same_name(first, second):
        return False
    own, other = first.layout, second.layout
    if own is None or other is None:
        return True
    if (own.size, own.alignment, own.is_union) != (other.size, other.alignment, other.is_union):
        return False
    return list(map(_place, own.members)) == list(map(_place, other.members)) and all(
        _are_compatible(a.member.type, b.member.type, is_member=True)
        for a, b in zip(own.members, other.members, strict=True)
    )


def _place(placed: Placed) -> object:
    # glibc calls a member `__tm_zone` or `tm_zone`, by the macros that are defined.
    return placed.member.name.lstrip("_"), placed.bit_offset, placed.member.bits, placed.is_swapped
