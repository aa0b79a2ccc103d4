"""The types that keywords alone spell, and the atomic version of a type."""

from __future__ import annotations

from pyrtmod.cabi.parse.keywords import COMMON_WORDS, HALF_FLOATS, SYNONYMS, WIDE_FLOATS
from pyrtmod.cabi.types.base import CType, Unsupported
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.scalars import Complex, Float, Number
from pyrtmod.cabi.types.standard import STANDARD_TYPES

INT128, UINT128 = (
    Unsupported(f"{sign}__int128", "128-bit integers are not supported", 16) for sign in ("", "unsigned ")
)
_OTHER_FLOATS = {**dict.fromkeys(WIDE_FLOATS, 16), **dict.fromkeys(HALF_FLOATS, 2)}


def basic_type(spelled: list[str]) -> CType | None:
    """None if the words make no type."""
    if known := STANDARD_TYPES.get(" ".join(spelled)):
        return known
    words = " ".join(SYNONYMS.get(word, word) for word in spelled).split()
    if "_Complex" in words:
        part = basic_type([word for word in words if word != "_Complex"] or ["double"])
        if isinstance(part, Float):
            return Complex(part)
        if part is None or not part.has_size:
            return None
        return Unsupported(f"{part} _Complex", f"complex {part} is not supported", 2 * part.size, part.alignment)
    if "__int128" in words:
        return UINT128 if "unsigned" in words else INT128
    for word in words:
        if size := _OTHER_FLOATS.get(word):
            return Unsupported(word, f"{8 * size}-bit floats are not supported", size)
        if word not in COMMON_WORDS:
            return None
    signs = [word for word in words if word in ("signed", "unsigned")]
    rest = sorted((word for word in words if word not in signs), key=COMMON_WORDS.index)
    if rest[-1:] == ["int"] and rest[0] in ("short", "long"):
        rest.pop()
    name = " ".join(rest) or "int"
    if signs == ["signed"] and name in ("short", "int", "long", "long long"):
        signs = []
    return STANDARD_TYPES.get(" ".join([*signs, name]))


def atomic(type: CType) -> CType:
    """A copy of a scalar type that `is_atomic`, even behind a pointer or as a member."""
    if not isinstance(type, (Number, Pointer)) or is_atomic(type):
        return type
    copy = object.__new__(type.__class__)
    vars(copy).update(vars(type), derived={"without _Atomic": type})
    return copy


def is_atomic(type: CType) -> bool:
    return "without _Atomic" in type.derived


def not_atomic(type: CType) -> CType:
    plain: CType = type.derived.get("without _Atomic", type)
    return plain
