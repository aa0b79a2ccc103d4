"""The types that are known without any header."""

from __future__ import annotations

from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.machine import IS_APPLE, LONG_DOUBLE_SIZE, LONG_SIZE, POINTER_SIZE
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Bool, Char, Float, Integer, WideChar
from pyrtmod.process.libc import IS_GLIBC

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

DLPACK_STRUCTS = ("DLTensor", "DLManagedTensor", "DLManagedTensorVersioned")
_BASIC_SIZES = {"char": 1, "short": 2, "int": 4, "long": LONG_SIZE, "long long": 8}


def _integer(name: str, base: str, is_signed: bool) -> Integer:
    sign = "unsigned " if not is_signed else "signed " if base == "char" else ""
    return Integer(name or sign + base, _BASIC_SIZES[base], is_signed, sign + base)


def _base_of_size(size: int) -> str:
    return next(base for base, own in _BASIC_SIZES.items() if own == size)


def _integers() -> Iterator[Integer]:
    word, widest = _base_of_size(POINTER_SIZE), _base_of_size(8)
    pairs = [("", "", base) for base in _BASIC_SIZES]
    pairs += ("ssize_t", "size_t", word), ("intptr_t", "uintptr_t", word), ("intmax_t", "uintmax_t", widest)
    for size in (1, 2, 4, 8):
        exact = "long long" if size == 8 and IS_APPLE else _base_of_size(size)
        families = {"int": exact, "int_least": exact}
        # How wide a "fast" type is, the C library decides.
        if IS_GLIBC or size != 2:
            families["int_fast"] = _base_of_size(max(size, LONG_SIZE)) if IS_GLIBC and size > 1 else exact
        pairs += ((f"{family}{8 * size}_t", f"u{family}{8 * size}_t", base) for family, base in families.items())
    for signed, unsigned, base in pairs:
        yield _integer(signed, base, True)
        yield _integer(unsigned, base, False)
    yield _integer("ptrdiff_t", word, True)
    yield _integer("char16_t", "short", False)
    yield _integer("char32_t", "int", False)
    if LONG_SIZE == 8:  # every 64-bit POSIX system agrees on these
        yield from (_integer(name, "long", True) for name in ("off_t", "time_t"))
        yield from (_integer(name, "int", name == "pid_t") for name in ("pid_t", "uid_t", "gid_t"))


CHAR, WCHAR, BOOL = Char(), WideChar(), Bool("_Bool")
FLOAT, DOUBLE, LONG_DOUBLE = Float("float", 4), Float("double", 8), Float("long double", LONG_DOUBLE_SIZE)
INTEGERS = {type.name: type for type in (*_integers(), CHAR, WCHAR, BOOL, Bool("bool"))}
INT, SIZE = INTEGERS["int"], INTEGERS["size_t"]
STANDARD_TYPES: dict[str, CType] = {
    type.name: type
    for type in (VOID, FLOAT, DOUBLE, LONG_DOUBLE, *INTEGERS.values(), *map(Record, ("FILE", *DLPACK_STRUCTS)))
}


def integer_of_size(size: int, is_signed: bool) -> Integer:
    """`int32_t` and its like."""
    return INTEGERS[f"{'int' if is_signed else 'uint'}{8 * size}_t"]
