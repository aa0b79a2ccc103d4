"""Structures and unions. This file places their members as gcc does, for Windows too."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pyrtmod.cabi.types import Array, CType, Integer, Record, Unsupported, from_ctypes
from pyrtmod.cabi.types.base import IS_ARM, fields_of, has_c_type
from pyrtmod.errors import did_you_mean


class Member(NamedTuple):
    """`name` is empty for an unnamed bit-field, and for an anonymous structure or union.

    `alignment` is asked for on the member, and can only raise its type's. `natural_alignment`
    replaces the type's own, as an aligned typedef does.
    """

    name: str
    type: CType
    bits: int | None = None
    packed: bool = False
    alignment: int = 0
    natural_alignment: int = 0

    @property
    def is_anonymous(self) -> bool:
        return not self.name and self.bits is None


class Placed(NamedTuple):
    member: Member
    bit_offset: int

    @property
    def offset(self) -> int:
        return self.bit_offset // 8


class Layout(NamedTuple):
    size: int
    alignment: int
    members: Sequence[Placed]
    is_union: bool

    def named(self) -> Iterator[Placed]:
        """With the members of anonymous ones, as C sees them."""
        for placed in self.members:
            if placed.member.name:
                yield placed
            elif placed.member.is_anonymous:
                for inner in layout_of(placed.member.type).named():
                    yield Placed(inner.member, placed.bit_offset + inner.bit_offset)


def size_of(type: CType) -> int:
    if isinstance(type, Array):
        return type.length * size_of(type.element)
    if isinstance(type, Unsupported) and type.size is not None:
        return type.size
    return ctypes.sizeof(_known_ctype(type))


def alignment_of(type: CType) -> int:
    if isinstance(type, Array):
        return alignment_of(type.element)
    if isinstance(type, Unsupported) and type.size is not None:
        return type.alignment or type.size
    ctype = _known_ctype(type)
    # Before Python 3.13, ctypes cannot be told of an alignment above that of long double.
    layout: Layout | None = getattr(ctype, "__layout__", None)
    return max(ctypes.alignment(ctype), layout.alignment if layout else 1)


def member_of(record: CType, member_name: str) -> Placed:
    members = {placed.member.name: placed for placed in layout_of(record).named()}
    if (placed := members.get(member_name)) is None:
        hint = did_you_mean(member_name, members)
        raise ValueError(f"{record} has no member {member_name!r}{hint}")
    return placed


def offset_of(record: CType, member_name: str) -> tuple[int, CType]:
    placed = member_of(record, member_name)
    if placed.member.bits is not None:
        raise ValueError(f"{member_name!r} is a bit-field of {record}, so it has no offset")
    return placed.offset, placed.member.type


def layout_of(record: CType) -> Layout:
    if not isinstance(record, Record):
        raise ValueError(f"{record} is not a structure or a union")
    ctype = _known_ctype(record)
    layout: Layout | None = getattr(ctype, "__layout__", None)
    if layout:
        return layout
    # Of a user's class, bit-fields are left out, and so is a member that has no C type.
    members = [
        Placed(Member(name, _exact_type(type)), 8 * getattr(ctype, name).offset)
        for name, type, *bits in fields_of(ctype)
        if has_c_type(type) and not bits
    ]
    is_union = issubclass(ctype, ctypes.Union)
    return Layout(ctypes.sizeof(ctype), ctypes.alignment(ctype), members, is_union)


def lay_out(
    members: Sequence[Member],
    is_union: bool = False,
    pack: int = 0,
    packed: bool = False,
    alignment: int = 0,
    ms_bitfields: bool | None = None,
) -> Layout:
    """`pack` is from #pragma pack, and `packed` and `alignment` are the record's attributes."""
    is_microsoft = sys.platform == "win32" if ms_bitfields is None else ms_bitfields
    rules_class = _MicrosoftRules if is_microsoft else _SystemVRules
    rules, placed, end = rules_class(8 * pack, 8), [], 0
    for member in members:
        shape = _Shape(member, packed)
        if is_union:
            rules = rules_class(8 * pack, rules.alignment)
        placed.append(Placed(member, rules.place(shape)))
        end = max(end, shape.width if is_union else rules.end)
    bits = max(rules.alignment, 8 * alignment)
    return Layout(_round_up(end, bits) // 8, bits // 8, placed, is_union)


class _Shape:
    """All that a member's place depends on, in bits."""

    def __init__(self, member: Member, packed: bool) -> None:
        self.width = self.type_size = 8 * size_of(member.type)
        if member.bits is not None:
            label = f"the bit-field {member.name!r}" if member.name else "an unnamed bit-field"
            if not isinstance(member.type, (Integer, Unsupported)):
                raise ValueError(f"{label} has the type {member.type}, which is not an integer")
            if not 0 <= member.bits <= self.type_size or (member.name and not member.bits):
                raise ValueError(f"{label} of type {member.type} cannot have {member.bits} bits")
            self.width = member.bits
        self.type_alignment = 8 * (member.natural_alignment or alignment_of(member.type))
        self.asked_alignment = 8 * member.alignment
        self.is_bit_field = member.bits is not None
        self.is_packed = packed or member.packed
        self.is_named = bool(member.name)


class _Rules:
    """Places one member after another. Everything is in bits."""

    def __init__(self, pack: int, alignment: int) -> None:
        self.pack = pack
        self.alignment = alignment
        self.position = self.unit_end = 0

    @property
    def end(self) -> int:
        return max(self.position, self.unit_end)

    def place(self, shape: _Shape) -> int:
        raise NotImplementedError

    def capped(self, alignment: int) -> int:
        return min(alignment, self.pack or alignment)

    def own_alignment(self, shape: _Shape) -> int:
        if shape.is_packed:
            least = 1 if shape.is_bit_field else 8
        elif shape.is_bit_field:
            least = shape.width if self.is_whole_integer(shape) else 1
        else:
            least = shape.type_alignment
        return self.capped(max(least, shape.asked_alignment))

    def is_whole_integer(self, shape: _Shape) -> bool:
        """A bit-field that could as well be an ordinary integer here is treated as one."""
        return shape.width in (8, 16, 32, 64, 128) and self.position % shape.width == 0

    def align(self, alignment: int) -> None:
        self.position = _round_up(self.position, alignment)

    def take(self, shape: _Shape) -> int:
        start = self.position
        self.position += shape.width
        return start


class _SystemVRules(_Rules):
    """A bit-field takes the next free bits, unless it would straddle a unit of its type."""

    def place(self, shape: _Shape) -> int:
        if not shape.is_bit_field:
            own = needed = self.own_alignment(shape)
        elif not shape.width:  # no kind of packing applies to it
            own = needed = max(shape.type_alignment, shape.asked_alignment)
        else:
            own = self.own_alignment(shape)
            unit = 8 if shape.is_packed and not self.pack else self.capped(shape.type_alignment)
            needed = max(own, unit)
        may_straddle = shape.is_packed or self.pack or self.is_whole_integer(shape)
        self.align(own)
        if shape.is_bit_field and shape.width and not may_straddle and self._straddles(shape):
            self.align(shape.type_alignment)
        # Only on ARM does an unnamed bit-field align its structure.
        if shape.is_named or not shape.is_bit_field or IS_ARM:
            self.alignment = max(self.alignment, needed)
        return self.take(shape)

    def _straddles(self, shape: _Shape) -> bool:
        unit = shape.type_alignment
        return _round_up(self.position % unit + shape.width, unit) > shape.type_size


class _MicrosoftRules(_Rules):
    """A run of bit-fields whose types have one size shares whole units of that size."""

    _run_size = 0  # that of the previous member's type, if it was a bit-field with a width

    def place(self, shape: _Shape) -> int:
        own = self.own_alignment(shape)
        run_size = self._run_size
        if not shape.is_bit_field:
            self.alignment = max(self.alignment, own)
        elif not shape.is_packed if shape.width else run_size:
            self.alignment = max(self.alignment, own, self.capped(shape.type_alignment))
        matches_run = shape.is_bit_field and shape.type_size == run_size
        self._run_size = shape.type_size if shape.is_bit_field and shape.width else 0
        if matches_run and shape.width and self.position + shape.width <= self.unit_end:
            return self.take(shape)
        was_aligned = self.position % own == 0  # gcc asks before it skips the rest of the unit
        self.position = self.end
        if not was_aligned:
            self.align(own)
        is_ignored = shape.is_bit_field and not shape.width and not run_size
        if not matches_run and not is_ignored:
            self.align(8 if shape.is_packed else self.capped(shape.type_alignment))
        if self._run_size:
            self.unit_end = self.position + shape.type_size
        return self.take(shape)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _known_ctype(type: CType) -> Any:
    if type.ctype is not None:
        return type.ctype
    if isinstance(type, Unsupported):
        raise ValueError(f"the size of {type} is unknown: {type.reason}")
    if isinstance(type, Record):
        unknown = f"the layout of {type} is unknown, since its members were never given"
        raise ValueError(type.problem or unknown)
    raise ValueError(f"{type} has no size")


def _exact_type(ctype: Any) -> CType:
    if issubclass(ctype, ctypes.Array):  # from_ctypes forgets the number of rows
        return Array(_exact_type(ctype._type_), ctype._length_)
    return from_ctypes(ctype)
