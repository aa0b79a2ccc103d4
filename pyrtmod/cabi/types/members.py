"""Where the C compiler puts the members of a ctypes structure, which ctypes may not agree with."""

from __future__ import annotations

import ctypes
import sys

from pyrtmod.cabi.types.base import FUNCTION_POINTER, element_of, letter_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    # An offset in bits, a class, and the width of a bit-field or else 0.
    Member = tuple[int, Any, int]

RECORDS = (ctypes.Structure, ctypes.Union)
_MARGIN = 16  # ctypes may put a bit-field outside of its structure


class CLayout:
    """What gcc and clang make of a class's `_fields_`, with `_pack_` as `#pragma pack`.

    A class whose `_fields_` are mere storage lists its true members as `_members_`.
    """

    def __init__(self, ctype: Any) -> None:
        self.size, self.alignment = ctypes.sizeof(ctype), ctypes.alignment(ctype)
        self.members: list[Member] = list(getattr(ctype, "_members_", ()))
        self.names: dict[str, Member] = {}
        if issubclass(ctype, ctypes.Array):
            self.size = CLayout(ctype._type_).size * ctype._length_
        elif issubclass(ctype, RECORDS) and not self.members:
            self._place(ctype)

    def _place(self, ctype: Any) -> None:
        pack, end = getattr(ctype, "_pack_", 0), 0
        for base in reversed(ctype.__mro__):
            for name, field, *bits in vars(base).get("_fields_", ()):
                inner, width = CLayout(field), bits[0] if bits else 0
                alignment = min(inner.alignment, pack or inner.alignment) or 1
                start = 0 if issubclass(ctype, ctypes.Union) else end
                straddles = start % (8 * alignment) + width > 8 * inner.size
                if not width or (straddles and not pack):
                    start += -start % (8 * alignment)
                self.names[name] = start, field, width
                self.members.append(self.names[name])
                self.alignment = max(self.alignment, alignment)
                end = max(end, start + (width or 8 * inner.size))
            if end:  # a derived class continues after the whole of its base
                end += -end % (8 * (ctypes.alignment(base) or 1))
        self.size = (end + -end % (8 * self.alignment or 8)) // 8


def scalars_of(ctype: Any, offset: int = 0) -> Iterator[Member]:
    """Every number and pointer in it."""
    if issubclass(ctype, ctypes.Array):
        step = 8 * CLayout(ctype._type_).size
        for index in range(ctype._length_):
            yield from scalars_of(ctype._type_, offset + index * step)
    elif issubclass(ctype, RECORDS):
        for start, field, width in CLayout(ctype).members:
            yield from (
                [(offset + start, field, width)] if width else scalars_of(field, offset + start)
            )
    else:
        yield offset, ctype, 0


def holds_pointers(ctype: Any) -> bool:
    ctype = element_of(ctype)
    if hasattr(ctype, "__holds_pointers__"):
        return bool(ctype.__holds_pointers__)
    if issubclass(ctype, RECORDS):
        return any(holds_pointers(field) for field in _field_classes(ctype))
    is_typed = issubclass(ctype, (ctypes._Pointer, FUNCTION_POINTER))
    return is_typed or letter_of(ctype) in ("P", "z", "Z")


def undescribed_shape(ctype: Any) -> str:
    """What a class made from C text, or one inside it, says that its members do not show."""
    ctype = element_of(ctype)
    if hasattr(ctype, "__not_by_value__"):
        return str(ctype.__not_by_value__)
    return next(filter(None, map(undescribed_shape, _field_classes(ctype))), "")


def _field_classes(ctype: Any) -> list[Any]:
    fields = [field for base in ctype.__mro__ for field in vars(base).get("_fields_", ())]
    return [field[1] for field in getattr(ctype, "_members_", fields)]


def require_c_layout(ctype: Any) -> None:
    """Refuse a class with bit-fields that ctypes does not read and write where C does."""
    if misplaced := _misplaced_field(ctype):
        raise ValueError(
            f"ctypes lays out the bit-fields of {ctype.__name__} unlike the C compiler, so "
            f"{misplaced!r} would be wrong; give the structure as C text to define()"
        )


def _misplaced_field(ctype: Any) -> str | None:
    ctype = element_of(ctype)
    if not issubclass(ctype, RECORDS) or not _follows_gcc(ctype):
        return None
    layout = CLayout(ctype)
    used = 0
    for member in layout.members:
        used |= _mask_of(member)
    for name, member in layout.names.items():
        start, field, width = member
        if width:
            is_right = _bits_written(ctype, name) & used == _mask_of(member)
        else:
            is_right = 8 * getattr(ctype, name).offset == start and not _misplaced_field(field)
            if issubclass(field, ctypes.Array) and field._length_ > 1:
                is_right = is_right and CLayout(field).size == ctypes.sizeof(field)
        if not is_right:
            return name
    return None


def _follows_gcc(ctype: Any) -> bool:
    """Whether it has bit-fields, and is meant to have them where a little-endian gcc does."""
    if sys.platform == "win32" or sys.byteorder == "big" or hasattr(ctype, "_members_"):
        return False
    # Python 3.14 wants every packed class to name that layout.
    is_ms = getattr(ctype, "_layout_", None) == "ms" and not getattr(ctype, "_pack_", 0)
    return not is_ms and not hasattr(ctype, "_swappedbytes_") and _has_bit_fields(ctype)


def _has_bit_fields(ctype: Any) -> bool:
    members = CLayout(element_of(ctype)).members
    return any(width or _has_bit_fields(field) for _, field, width in members)


def _mask_of(member: Member) -> int:
    start, field, width = member
    return (1 << (width or 8 * CLayout(field).size)) - 1 << start


def _bits_written(ctype: Any, name: str) -> int:
    """Found by trying, since the faults differ from one Python to the next."""
    size = ctypes.sizeof(ctype) + 2 * _MARGIN
    zeros, ones = bytearray(size), bytearray(b"\xff" * size)
    field = getattr(ctype, name)
    field.__set__(ctype.from_buffer(zeros, _MARGIN), -1)
    field.__set__(ctype.from_buffer(ones, _MARGIN), 0)
    turned_on = int.from_bytes(zeros[_MARGIN:], "little")
    turned_off = int.from_bytes(bytes(byte ^ 0xFF for byte in ones[_MARGIN:]), "little")
    return turned_on | turned_off
