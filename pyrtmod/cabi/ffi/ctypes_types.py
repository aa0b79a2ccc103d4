"""The ctypes class of a C number, and the C type that any ctypes class stands for."""

from __future__ import annotations

import ctypes
import functools
import sys

from pyrtmod.cabi.types.base import VOID, CType, Unsupported
from pyrtmod.cabi.types.functions import Parameter, Signature
from pyrtmod.cabi.types.layout import lay_out
from pyrtmod.cabi.types.machine import IS_WINDOWS
from pyrtmod.cabi.types.pointers import Array, Pointer, decayed, innermost
from pyrtmod.cabi.types.records import Layout, Member, Placed, Record
from pyrtmod.cabi.types.scalars import Complex, Number
from pyrtmod.cabi.types.standard import CHAR, DOUBLE, FLOAT, LONG_DOUBLE, STANDARD_TYPES, WCHAR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RECORDS = (ctypes.Structure, ctypes.Union)
FUNCTION_POINTER: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
BY_REFERENCE: Any = type(ctypes.byref(ctypes.c_int()))
CTYPES_DATA: Any = ctypes.Array.__mro__[1]
POINTERS = (ctypes._Pointer, FUNCTION_POINTER, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_wchar_p)
VOID_POINTER = Pointer(VOID)

# Where two of these are one class, as c_int and c_long are on Windows, the later name is its own.
_NUMBERS: dict[str, Any] = {
    "long long": ctypes.c_longlong, "unsigned long long": ctypes.c_ulonglong,
    "long": ctypes.c_long, "unsigned long": ctypes.c_ulong, "int": ctypes.c_int, "unsigned int": ctypes.c_uint,
    "short": ctypes.c_short, "unsigned short": ctypes.c_ushort,
    "signed char": ctypes.c_byte, "unsigned char": ctypes.c_ubyte, "_Bool": ctypes.c_bool,
    "long double": ctypes.c_longdouble, "double": ctypes.c_double, "float": ctypes.c_float,
}  # fmt: skip
_COMPLEX_PARTS = {"c_float_complex": FLOAT, "c_double_complex": DOUBLE, "c_longdouble_complex": LONG_DOUBLE}
_BY_LETTER: dict[str, CType] = {
    **{cls._type_: STANDARD_TYPES[name] for name, cls in _NUMBERS.items()},
    **{getattr(ctypes, name)._type_: Complex(part) for name, part in _COMPLEX_PARTS.items() if hasattr(ctypes, name)},
    "c": CHAR, "u": WCHAR, "P": VOID_POINTER, "z": Pointer(CHAR, True), "Z": Pointer(WCHAR, True),
}  # fmt: skip
_MARGIN = 16  # ctypes may put a bit-field outside of its structure


def class_of_number(type: Number) -> Any:
    """One whose `value` is a number, even for a character."""
    if type.basic == "char":
        return ctypes.c_byte if CHAR.is_signed else ctypes.c_ubyte
    return _NUMBERS[type.basic]


def address_in(pointer: Any) -> int:
    """What a ctypes pointer of any kind holds."""
    return ctypes.c_size_t.from_address(ctypes.addressof(pointer)).value


class UsersRecord(Record):
    """A structure or a union whose class the user wrote."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls.__name__, functools.partial(_layout_of, cls))
        self.cls = cls


def type_of_class(cls: Any) -> CType:
    """For a class that C has no type for, such as py_object, it is Unsupported."""
    own: CType | None = getattr(cls, "__c_type__", None)  # on the classes that are made from C types
    return own or _type_of_users_class(cls)


@functools.lru_cache(512)
def _type_of_users_class(cls: Any) -> CType:
    if issubclass(cls, RECORDS):
        return UsersRecord(cls)
    if issubclass(cls, ctypes._Pointer):
        return Pointer(type_of_class(cls._type_))
    if issubclass(cls, ctypes.Array):
        return Array(type_of_class(cls._type_), cls._length_)
    if issubclass(cls, FUNCTION_POINTER):
        result, *parameters = map(_parameter_of, (cls._restype_, *(getattr(cls, "_argtypes_", None) or ())))
        return Pointer(Signature(result, parameters))
    if issubclass(cls, ctypes._SimpleCData) and cls._type_ in _BY_LETTER and not _is_swapped(cls):
        return _BY_LETTER[cls._type_]
    return Unsupported(cls.__name__, f"C has no type like {cls.__name__}")


def _parameter_of(cls: Any) -> Parameter:
    if cls is None:
        return Parameter(VOID)
    return Parameter(decayed(type_of_class(cls if isinstance(cls, type) else type(cls))))


def _is_swapped(cls: Any) -> bool:
    """As c_double.__ctype_be__ is on a little-endian processor."""
    return bool(cls.__name__.endswith(("_be", "_le")))


def declarable_type(cls: object) -> CType | None:
    """That of a class in `types=`, if it has one. Raises ValueError for bit-fields that ctypes misplaces."""
    if not (isinstance(cls, type) and issubclass(cls, CTYPES_DATA)):
        return None
    found = type_of_class(cls)
    return found if hasattr(cls, "__c_type__") or _is_declarable(found) else None


def _is_declarable(type: CType) -> bool:
    if isinstance(type := innermost(type), Pointer):
        return _is_declarable(type.target)
    if isinstance(type, Signature):
        return all(_is_declarable(part.type) for part in (type.result, *type.parameters))
    if isinstance(type, UsersRecord) and type.layout is None and type.problem:
        raise ValueError(type.problem)
    return not isinstance(type, Unsupported)


def _layout_of(cls: Any) -> Layout | None:
    """What the C compiler makes of a class's `_fields_`, with `_pack_` as `#pragma pack`."""
    owner = next((base for base in cls.__mro__ if "_fields_" in vars(base)), None)
    if owner is None:
        return None
    fields = owner._fields_
    # Only a member's place matters here, and ctypes lets two of them have one name.
    names = [name for name, *_ in fields]
    names = [f"{name} ({i})" if name in names[i + 1 :] else name for i, name in enumerate(names)]
    members = [
        Member(name, _member_type(field), bits[0] if bits else None, natural_alignment=ctypes.alignment(field))
        for name, (_, field, *bits) in zip(names, fields, strict=True)
    ]
    if hasattr(base := owner.__base__, "_fields_"):  # a derived class continues after the whole of its base
        members.insert(0, Member("(base)", type_of_class(base)))
    pack = getattr(owner, "_pack_", 0)
    # Python 3.14 wants every packed class to name Microsoft's layout.
    is_microsoft = IS_WINDOWS or (getattr(owner, "_layout_", None) == "ms" and not pack)
    layout = lay_out(members, issubclass(cls, ctypes.Union), pack, False, ctypes.alignment(cls), is_microsoft)
    if not is_microsoft and sys.byteorder == "little" and not hasattr(cls, "_swappedbytes_"):
        _require_same_places(cls, layout)
    return layout


def _member_type(cls: Any) -> CType:
    """As far as its place goes: a py_object is a pointer, and byte order does not matter."""
    if issubclass(cls, ctypes.Array):
        return Array(_member_type(cls._type_), cls._length_)
    if issubclass(cls, ctypes._SimpleCData):
        odd = Unsupported(cls.__name__, f"C has no type like {cls.__name__}", ctypes.sizeof(cls))
        return VOID_POINTER if issubclass(cls, ctypes.py_object) else _BY_LETTER.get(cls._type_, odd)
    return type_of_class(cls)


def _require_same_places(cls: Any, layout: Layout) -> None:
    """ctypes reads and writes some bit-fields, and what follows them, elsewhere than C does."""
    if not _has_bit_fields(layout):
        return
    used = functools.reduce(int.__or__, map(_mask_of, layout.members))
    for placed in layout.members:
        member = placed.member
        if (field := getattr(cls, member.name, None)) is None:
            continue
        if member.bits:
            is_right = _bits_written(cls, field) & used == _mask_of(placed)
        else:
            has_rows = isinstance(member.type, Array) and member.type.length != 1
            is_right = field.offset == placed.offset and (not has_rows or field.size == member.type.size)
        if not is_right:
            raise ValueError(
                f"ctypes lays out the bit-fields of {cls.__name__} unlike the C compiler, so "
                f"{member.name!r} would be wrong; give the structure as C text to define()"
            )


def _has_bit_fields(layout: Layout) -> bool:
    types = (innermost(placed.member.type) for placed in layout.members)
    return any(placed.member.bits for placed in layout.members) or any(
        _has_bit_fields(type.require_layout()) for type in types if isinstance(type, UsersRecord)
    )


def _mask_of(placed: Placed) -> int:
    return (1 << (placed.member.bits or 8 * placed.member.type.size)) - 1 << placed.bit_offset


def _bits_written(cls: Any, field: Any) -> int:
    """Found by trying, since the faults differ from one Python to the next."""
    size = ctypes.sizeof(cls) + 2 * _MARGIN
    zeros, ones = bytearray(size), bytearray(b"\xff" * size)
    field.__set__(cls.from_buffer(zeros, _MARGIN), -1)
    field.__set__(cls.from_buffer(ones, _MARGIN), 0)
    turned_on = int.from_bytes(zeros[_MARGIN:], "little")
    turned_off = int.from_bytes(bytes(byte ^ 0xFF for byte in ones[_MARGIN:]), "little")
    return turned_on | turned_off
