"""Where C puts a structure that is passed by value, and a stand-in that libffi puts there too.

ctypes tells libffi a record's fields but not where they lie, so unions, bit-fields, packing and
some arrays end up in the wrong registers. A stand-in is a flat structure over the same bytes,
which libffi puts where the processor's calling convention wants the record.
"""

from __future__ import annotations

import ctypes
import functools

from pyrtmod.cabi.ffi.ctypes_types import class_of_number
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.machine import MACHINE
from pyrtmod.cabi.types.pointers import Array, innermost
from pyrtmod.cabi.types.records import Layout, Record
from pyrtmod.cabi.types.scalars import Complex, Float

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

_INTEGER, _SSE, _X87, _MEMORY = "integer", "sse", "x87", "memory"
_LARGEST_ALIGNMENT = 16  # that ctypes knows of on every Python
_LARGEST_IN_REGISTERS = 64  # four long doubles, on aarch64


class _LongDouble(ctypes.c_longdouble):
    """As a subclass, it comes back with all its bits and not as a Python float."""


def stand_in_for(type: Record | Complex, machine: str = MACHINE) -> Any:
    """None where the type's own class will do. Raises ValueError, saying what the type is, if nothing will.

    A stand-in's `returned_as` takes its place as a result, if that is not None.
    """
    if not type.size:
        raise ValueError("an empty structure")
    if isinstance(type, Record) and (shape := next(_obstacles(type.require_layout()), "")):
        raise ValueError(shape)
    if machine == "x86_64":
        return _on_x86_64(type)
    if machine == "aarch64":
        return _on_aarch64(type)
    if isinstance(type, Record) and type.require_layout().is_union and machine != "windows":
        raise ValueError("a union")  # on Windows, only the size matters
    return None


def is_plain(type: CType) -> bool:
    """Whether it is a structure of numbers and pointers with no packing, which libffi gets right as it is."""
    if not isinstance(type, Record):
        return not isinstance(type, (Array, Complex)) and type.alignment <= 8 and not type.why_not_passable()
    layout, end = type.require_layout(), 0
    for placed in layout.members:
        member = placed.member
        if member.bits is not None or not is_plain(member.type) or placed.offset != end + -end % member.type.alignment:
            return False
        end = placed.offset + member.type.size
    natural = max((placed.member.type.alignment for placed in layout.members), default=0)
    return not layout.is_union and layout.alignment == natural


def _scalars_of(type: CType, offset: int = 0, width: int = 0) -> Iterator[tuple[int, CType, int]]:
    """Every number and pointer in it: its offset in bits, its type, and its width if it is a bit-field."""
    if isinstance(type, Complex):
        type = Array(type.part, 2)
    if isinstance(type, Array):
        for index in range(type.length or 0):
            yield from _scalars_of(type.element, offset + 8 * index * type.element.size)
    elif isinstance(type, Record):
        for placed in type.require_layout().members:
            if placed.member.bits != 0:
                yield from _scalars_of(placed.member.type, offset + placed.bit_offset, placed.member.bits or 0)
    else:
        yield offset, type, width


def _obstacles(layout: Layout) -> Iterator[str]:
    """What the record is, if its registers do not follow from its members."""
    if _is_padding(layout):
        yield "a structure of nothing but unnamed bit-fields"
    if layout.alignment > _LARGEST_ALIGNMENT:
        yield f"a structure that is aligned to {layout.alignment} bytes"
    if layout.size <= _LARGEST_IN_REGISTERS:
        yield from _obstacles_in_members(layout, 0)


def _is_padding(layout: Layout) -> bool:
    types = (innermost(placed.member.type) for placed in layout.named())
    return all(isinstance(type, Record) and _is_padding(type.require_layout()) for type in types)


def _obstacles_in_members(layout: Layout, offset: int) -> Iterator[str]:
    """Compilers differ on such bit-fields: gcc takes some of them for ordinary integers."""
    for placed in layout.members:
        member = placed.member
        if member.bits == 0 and layout.is_union:
            yield "a small structure with a bit-field of no width in a union"
        elif member.bits and offset % member.type.size:
            yield "a small structure with bit-fields in a misaligned member"
        yield from _obstacles_in(member.type, offset + placed.offset)


def _obstacles_in(type: CType, offset: int) -> Iterator[str]:
    if isinstance(type, Record):
        yield from _obstacles_in_members(type.require_layout(), offset)
    elif isinstance(type, Array) and type.length:
        for index in range(type.length):
            yield from _obstacles_in(type.element, offset + index * type.element.size)
    elif type.why_not_passable():
        yield f"a small structure with a member of type {type}"


@functools.lru_cache(256)
def _flat(*fields: Any, packed: bool = False, returned_as: Any = None) -> Any:
    named = [(f"part{index}", field) for index, field in enumerate(fields)]
    packing = {"_pack_": 1, "_layout_": "ms"} if packed else {}
    return type("StandIn", (ctypes.Structure,), {**packing, "_fields_": named, "returned_as": returned_as})


# x86-64, as in section 3.2.3 of the System V ABI


def _on_x86_64(type: CType) -> Any:
    size, alignment = type.size, type.alignment
    aligner = [ctypes.c_longdouble * 0] if alignment == 16 else []
    if size > 16:
        return _flat(ctypes.c_ubyte * size, *aligner)
    classes = _eightbyte_classes(type)
    if classes == [_X87, _X87]:
        return _flat(ctypes.c_longdouble, returned_as=_LongDouble)
    if _X87 in classes or _MEMORY in classes:
        if alignment < 16:
            raise ValueError("a small packed structure with a misaligned member")
        return _flat(ctypes.c_longdouble, returned_as=_flat(ctypes.c_ubyte * 32))
    fields: list[Any] = []
    for index, kind in enumerate(classes):
        length = min(8, size - 8 * index)
        if kind == _SSE:
            fields += [ctypes.c_float] * (length // 4)
        elif kind == _INTEGER:
            fields += [ctypes.c_ubyte] * length
    return _flat(*aligner, *fields, packed=not aligner)


def _eightbyte_classes(type: CType) -> list[str | None]:
    """One that is all padding has no class."""
    if type.size > 16:
        return [_MEMORY]
    found: list[set[str]] = [set() for _ in range(0, type.size, 8)]
    for start, scalar, width in _scalars_of(type):
        if not width and start % (8 * scalar.alignment):
            return [_MEMORY]
        kind = _INTEGER if not isinstance(scalar, Float) else _SSE if scalar.size <= 8 else _X87
        for kinds in found[start // 64 : (start + (width or 8 * scalar.size) + 63) // 64]:
            kinds.add(kind)
    return [_merged(kinds) for kinds in found]


def _merged(kinds: set[str]) -> str | None:
    if _INTEGER in kinds:
        return _INTEGER
    return _MEMORY if len(kinds) > 1 else next(iter(kinds), None)


def _register_classes(type: CType) -> list[str | None]:
    """None at all for what goes on the stack."""
    classes = _eightbyte_classes(type)
    return [] if _MEMORY in classes or _X87 in classes else classes


def has_unused_half(type: CType) -> bool:
    """Whether eight of its bytes are all padding, for which libffi's entry points wrongly take a register."""
    return MACHINE == "x86_64" and isinstance(type, Record) and None in _eightbyte_classes(type)


def record_in_last_register(parameters: Sequence[CType], result: CType) -> int | None:
    """The position of the record that starts in x86-64's last integer register, if one does.

    libffi 3.4 copies all of it there, and so overwrites the first floating-point argument.
    """
    if MACHINE != "x86_64" or not any(isinstance(type, Record) for type in parameters):
        return None
    is_composite = isinstance(result, (Record, Complex))
    is_returned_in_memory = is_composite and not _register_classes(result) and _eightbyte_classes(result) != [_X87] * 2
    integers, floats = 5 if is_returned_in_memory else 6, 8
    for position, type in enumerate(parameters):
        classes = _register_classes(type)
        if classes.count(_INTEGER) > integers or classes.count(_SSE) > floats:
            continue  # it goes on the stack
        if integers == 1 and len(classes) == 2 and classes[0] == _INTEGER:
            return position
        integers -= classes.count(_INTEGER)
        floats -= classes.count(_SSE)
    return None


def halves_of(type: CType, argument: Any) -> list[Any]:
    """That record as separate arguments, which take the same registers."""
    content = bytes(argument).ljust(16, b"\0")
    halves: list[Any] = [ctypes.c_uint64.from_buffer_copy(content)]
    if (second := _eightbyte_classes(type)[1]) == _SSE:
        halves.append(ctypes.c_double.from_buffer_copy(content, 8))
    assert second != _INTEGER  # that would not have fitted
    return halves


# aarch64


def _on_aarch64(type: CType) -> Any:
    if type.size <= _LARGEST_IN_REGISTERS and (floats := _homogeneous_floats(type)):
        return _flat(*floats)
    if type.size > 16:
        return _flat(ctypes.c_ubyte * type.size)
    if type.alignment == 16:  # libffi would not start it at an even register
        raise ValueError("a small structure that is aligned to 16 bytes")
    # Whole words, since Apple packs numbers tightly on the stack, but not structures.
    return _flat(*[ctypes.c_uint64] * -(-type.size // 8))


def _homogeneous_floats(type: CType) -> list[Any]:
    """Up to four floats of one type that fill a record travel in vector registers."""
    scalars = list(_scalars_of(type))
    part = scalars[0][1] if scalars else None
    if not isinstance(part, Float) or any(not isinstance(s, Float) or s.size != part.size for _, s, _ in scalars):
        return []
    starts = range(0, 8 * type.size, 8 * part.size)
    is_filled = len(starts) <= 4 and {start for start, _, _ in scalars} == set(starts)
    return [class_of_number(part)] * len(starts) if is_filled else []
