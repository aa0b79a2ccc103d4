"""Place the members of a structure or a union as gcc does, for Windows too."""

from __future__ import annotations

import sys

from pyrtmod.cabi.types.base import Unsupported
from pyrtmod.cabi.types.machine import FOLLOWS_ARM_ABI, IS_WINDOWS
from pyrtmod.cabi.types.pointers import Array
from pyrtmod.cabi.types.records import Layout, Member, Placed
from pyrtmod.cabi.types.scalars import Integer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def lay_out(
    members: Sequence[Member],
    is_union: bool = False,
    pack: int = 0,
    packed: bool = False,
    alignment: int = 0,
    ms_bitfields: bool | None = None,
    byte_order: str = sys.byteorder,
) -> Layout:
    """Raises ValueError for a member that has no size, or that C would refuse.

    `pack` is from #pragma pack. The rest are the record's attributes: `byte_order` is "big" or
    "little", as `scalar_storage_order` says.
    """
    is_microsoft = IS_WINDOWS if ms_bitfields is None else ms_bitfields
    rules_class = _MicrosoftRules if is_microsoft else _SystemVRules
    rules, placed, end = rules_class(8 * pack, 8), [], 0
    for member in members:
        shape = _Shape(member, packed)
        if is_union:
            rules = rules_class(8 * pack, rules.alignment)
        placed.append(Placed(member, rules.place(shape), byte_order != sys.byteorder))
        end = max(end, shape.width if is_union else rules.end)
    bits = max(rules.alignment, 8 * alignment)
    layout = Layout(_round_up(end, bits) // 8, bits // 8, placed, is_union)
    _require_distinct_names(layout)
    return layout


def _require_distinct_names(layout: Layout) -> None:
    names = set()
    for placed in layout.named():
        if placed.member.name in names:
            raise ValueError(f"it has two members named {placed.member.name!r}")
        names.add(placed.member.name)


class _Shape:
    """All that a member's place depends on, in bits."""

    def __init__(self, member: Member, packed: bool) -> None:
        is_flexible = isinstance(member.type, Array) and member.type.length is None
        self.width = self.type_size = 0 if is_flexible else 8 * member.type.size
        if member.bits is not None:
            label = f"the bit-field {member.name!r}" if member.name else "an unnamed bit-field"
            if not isinstance(member.type, (Integer, Unsupported)):
                raise ValueError(f"{label} has the type {member.type}, which is not an integer")
            if not 0 <= member.bits <= self.type_size or (member.name and not member.bits):
                raise ValueError(f"{label} of type {member.type} cannot have {member.bits} bits")
            self.width = member.bits
        self.type_alignment = 8 * (member.natural_alignment or member.type.alignment)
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
        if shape.is_named or not shape.is_bit_field or FOLLOWS_ARM_ABI:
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
