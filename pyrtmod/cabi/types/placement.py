"""Where C puts the members of a ctypes structure, in memory and in registers.

ctypes tells libffi a record's fields but not where they lie, so unions, bit-fields, packing and
some arrays end up in the wrong registers. A stand-in is a flat structure over the same bytes,
which libffi puts where the processor's calling convention wants the record.
"""

from __future__ import annotations

import ctypes
import functools
import sys

from pyrtmod.cabi.types.base import MACHINE, RECORDS, element_of, field_classes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    # An offset in bits, a class, and the width of a bit-field or else 0.
    Member = tuple[int, Any, int]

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


def undescribed_shape(ctype: Any) -> str:
    """What a class made from C text, or one inside it, says that its members do not show."""
    ctype = element_of(ctype)
    if hasattr(ctype, "__not_by_value__"):
        return str(ctype.__not_by_value__)
    return next(filter(None, map(undescribed_shape, field_classes(ctype))), "")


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


_INTEGER, _SSE, _X87, _MEMORY = "integer", "sse", "x87", "memory"
_SCALAR_CLASSES = {"f": _SSE, "d": _SSE, "g": _X87}


class StandIns:
    """The classes that ctypes is given for a record as an argument and as a result."""

    def __init__(self, argument: Any, result: Any = None) -> None:
        self.argument = argument
        self.result = result or argument
        # libffi's entry points take a register for eight bytes that are all padding.
        self.suits_callbacks = None not in getattr(argument, "classes", ())


class _LongDouble(ctypes.c_longdouble):
    """As a subclass, it comes back with all its bits and not as a Python float."""


def stand_ins_for(ctype: Any) -> StandIns:
    """Raises ValueError, saying what the record is, if there are none."""
    layout = CLayout(ctype)
    if not layout.size:
        raise ValueError("an empty structure")
    if shape := undescribed_shape(ctype):
        raise ValueError(shape)
    if MACHINE == "windows":  # only the size matters
        return StandIns(ctype)
    if MACHINE not in _CONVENTIONS:
        if issubclass(ctype, ctypes.Union):
            raise ValueError("a union")
        return StandIns(ctype)
    if layout.size > ctypes.sizeof(ctype):
        raise ValueError("a structure that C makes larger than ctypes does")
    return _CONVENTIONS[MACHINE](ctype, layout)


def _on_x86_64(ctype: Any, layout: CLayout) -> StandIns:
    size, alignment = layout.size, layout.alignment
    if alignment > 16:
        raise ValueError("a structure that is aligned to more than 16 bytes")
    aligner = [ctypes.c_longdouble * 0] if alignment == 16 else []
    if size > 16:
        return StandIns(_flat(ctypes.c_ubyte * size, *aligner))
    classes = _eightbyte_classes(ctype, size)
    if classes == [_X87, _X87]:
        return StandIns(_flat(ctypes.c_longdouble), _LongDouble)
    if _X87 in classes or _MEMORY in classes:
        if alignment < 16:
            raise ValueError("a small packed structure with a misaligned member")
        return StandIns(_flat(ctypes.c_longdouble), _flat(ctypes.c_ubyte * 32))
    fields: list[Any] = []
    for index, kind in enumerate(classes):
        length = min(8, size - 8 * index)
        if kind == _SSE:
            fields += [ctypes.c_float] * (length // 4)
        elif kind == _INTEGER:
            fields += [ctypes.c_ubyte] * length
    return StandIns(_flat(*aligner, *fields, packed=not aligner, classes=tuple(classes)))


def spare_last_register(arguments: list[Any], result: Any) -> list[Any]:
    """On x86-64, pass a record that starts in the last integer register as its two halves.

    libffi 3.4 copies all of it there, and so overwrites the first floating-point argument.
    """
    is_returned_in_memory = hasattr(result, "classes") and ctypes.sizeof(result) > 16
    integers, floats = 5 if is_returned_in_memory else 6, 8
    for index, argument in enumerate(arguments):
        classes = _classes_of(argument)
        if classes.count(_INTEGER) > integers or classes.count(_SSE) > floats:
            continue  # it goes on the stack
        if integers == 1 and len(classes) == 2 and classes[0] == _INTEGER:
            content = bytes(argument).ljust(16, b"\0")
            halves: list[Any] = [ctypes.c_uint64.from_buffer_copy(content)]
            if classes[1] == _SSE:
                halves.append(ctypes.c_double.from_buffer_copy(content, 8))
            return [*arguments[:index], *halves, *arguments[index + 1 :]]
        integers -= classes.count(_INTEGER)
        floats -= classes.count(_SSE)
    return arguments


def _classes_of(argument: Any) -> tuple[str | None, ...]:
    if isinstance(argument, ctypes.Structure):
        return tuple(argument.classes)
    return (_SCALAR_CLASSES.get(_letter(type(argument)), _INTEGER),)


def _eightbyte_classes(ctype: Any, size: int) -> list[str | None]:
    """As in section 3.2.3 of the System V ABI. One that is all padding has no class."""
    found: list[set[str]] = [set() for _ in range(0, size, 8)]
    for start, scalar, width in scalars_of(ctype):
        bits = width or 8 * ctypes.sizeof(scalar)
        if not width and start % (8 * ctypes.alignment(scalar)):
            return [_MEMORY]
        kind = _SCALAR_CLASSES.get(_letter(scalar), _INTEGER)
        for kinds in found[start // 64 : (start + bits + 63) // 64]:
            kinds.add(kind)
    return [_merged(kinds) for kinds in found]


def _merged(kinds: set[str]) -> str | None:
    if _INTEGER in kinds:
        return _INTEGER
    return _MEMORY if len(kinds) > 1 else next(iter(kinds), None)


def _on_aarch64(ctype: Any, layout: CLayout) -> StandIns:
    size = layout.size
    if size <= 64 and (floats := _homogeneous_floats(ctype, size)):
        return StandIns(_flat(*floats))
    if size > 16:
        return StandIns(_flat(ctypes.c_ubyte * size))
    if layout.alignment == 16:  # libffi would not start it at an even register
        raise ValueError("a small structure that is aligned to 16 bytes")
    return StandIns(_flat(*[ctypes.c_ubyte] * size))


def _homogeneous_floats(ctype: Any, size: int) -> list[Any]:
    """Up to four floats of one type that fill a record travel in vector registers."""
    scalars = {(start, _letter(scalar)) for start, scalar, _ in scalars_of(ctype)}
    for part in (ctypes.c_float, ctypes.c_double, ctypes.c_longdouble):
        starts = range(0, 8 * size, 8 * ctypes.sizeof(part))
        if len(starts) <= 4 and scalars == {(start, _letter(part)) for start in starts}:
            return [part] * len(starts)
    return []


def _letter(scalar: Any) -> str:
    return str(scalar._type_) if issubclass(scalar, ctypes._SimpleCData) else "P"


@functools.lru_cache(256)
def _flat(*fields: Any, packed: bool = False, classes: tuple[str | None, ...] = ()) -> Any:
    options = {"_pack_": 1, "_layout_": "ms"} if packed else {}
    named = [(f"part{index}", field) for index, field in enumerate(fields)]
    return type("StandIn", (ctypes.Structure,), {**options, "_fields_": named, "classes": classes})


_CONVENTIONS = {"x86_64": _on_x86_64, "aarch64": _on_aarch64}
