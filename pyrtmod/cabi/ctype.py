"""C types, and the ones that need no declaration."""

from __future__ import annotations

import ctypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

DLPACK_STRUCTS = ("DLTensor", "DLManagedTensor", "DLManagedTensorVersioned")
FUNCTION_POINTER: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]


class CType:
    """`kind` is one of void, opaque, bool, char, wchar, int, float, struct, pointer and function.

    `target` is what a pointer points to or a function returns. `length` is set on a pointer that
    was written as an array: the number of elements, or 0 if it is not known.
    """

    __slots__ = ("kind", "name", "ctype", "const", "target", "parameters", "length")

    def __init__(
        self,
        kind: str,
        name: str = "",
        ctype: Any = None,
        const: bool = False,
        target: CType | None = None,
        parameters: Sequence[tuple[str, CType]] = (),
        length: int | None = None,
    ) -> None:
        self.kind = kind
        self.name = name
        self.ctype = ctype
        self.const = const
        self.target: CType = target  # type: ignore[assignment]  # read only for those two kinds
        self.parameters = parameters
        self.length = length

    def as_const(self) -> CType:
        target = self.target if self.length is None else self.target.as_const()
        return CType(self.kind, self.name, self.ctype, True, target, self.parameters, self.length)

    def points_to(self, *kinds: str) -> bool:
        return self.kind == "pointer" and self.target.kind in kinds

    def limits(self) -> tuple[int, int]:
        if self.kind == "bool":
            return 0, 1
        if self.kind == "char":  # signed on some processors and unsigned on others
            return -128, 255
        bits = 8 * ctypes.sizeof(self.ctype)
        return (-(1 << bits - 1), (1 << bits - 1) - 1) if self.is_signed() else (0, (1 << bits) - 1)

    def is_signed(self) -> bool:
        return bool(self.ctype(-1).value < 0)

    def __str__(self) -> str:
        if self.kind == "function":
            return f"{self.target} (*)({', '.join(str(type) for _, type in self.parameters)})"
        if self.kind != "pointer":
            return "const " * self.const + self.name
        target = str(self.target)
        return target if self.points_to("function") else target + " " * (target[-1] != "*") + "*"


def pointer_to(target: CType, length: int | None = None) -> CType:
    return CType("pointer", ctype=ctypes.c_void_p, target=target, length=length)


def _integers() -> dict[str, Any]:
    signed = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}
    unsigned = {1: ctypes.c_uint8, 2: ctypes.c_uint16, 4: ctypes.c_uint32, 8: ctypes.c_uint64}
    table: dict[str, Any] = {
        "signed char": ctypes.c_byte, "unsigned char": ctypes.c_ubyte,
        "short": ctypes.c_short, "unsigned short": ctypes.c_ushort,
        "int": ctypes.c_int, "unsigned int": ctypes.c_uint,
        "long": ctypes.c_long, "unsigned long": ctypes.c_ulong,
        "long long": ctypes.c_longlong, "unsigned long long": ctypes.c_ulonglong,
        "size_t": ctypes.c_size_t, "uintptr_t": ctypes.c_size_t, "ssize_t": ctypes.c_ssize_t,
        "intptr_t": ctypes.c_ssize_t, "ptrdiff_t": ctypes.c_ssize_t,
        "intmax_t": ctypes.c_int64, "uintmax_t": ctypes.c_uint64,
        "char16_t": ctypes.c_uint16, "char32_t": ctypes.c_uint32,
    }  # fmt: skip
    is_glibc = hasattr(ctypes.pythonapi, "gnu_get_libc_version")
    for size in signed:
        # How wide a "fast" type is, the C library decides.
        fast = max(size, ctypes.sizeof(ctypes.c_long)) if is_glibc and size > 1 else size
        for family, actual in (("int", size), ("int_least", size), ("int_fast", fast)):
            if family != "int_fast" or is_glibc or size != 2:
                table[f"{family}{8 * size}_t"] = signed[actual]
                table[f"u{family}{8 * size}_t"] = unsigned[actual]
    if ctypes.sizeof(ctypes.c_long) == 8:  # every 64-bit POSIX system agrees on these
        table.update(off_t=signed[8], time_t=signed[8], pid_t=signed[4])
        table.update(uid_t=unsigned[4], gid_t=unsigned[4])
    return table


_WIDE_CHARACTER = ctypes.c_int32 if ctypes.sizeof(ctypes.c_wchar) == 4 else ctypes.c_uint16
VOID = CType("void", "void")
BUILTIN = {
    type.name: type
    for type in (
        VOID,
        CType("bool", "bool", ctypes.c_bool),
        CType("bool", "_Bool", ctypes.c_bool),
        CType("char", "char", ctypes.c_byte),
        CType("wchar", "wchar_t", _WIDE_CHARACTER),
        CType("float", "float", ctypes.c_float),
        CType("float", "double", ctypes.c_double),
        CType("float", "long double", ctypes.c_longdouble),
        *(CType("int", name, ctype) for name, ctype in _integers().items()),
        *(CType("opaque", name) for name in ("FILE", *DLPACK_STRUCTS)),
    )
}
_BY_LETTER = {
    type.ctype._type_: type
    for type in reversed(BUILTIN.values())
    if type.kind in ("int", "float", "bool")
}
_BY_LETTER |= {
    "c": BUILTIN["char"],
    "u": BUILTIN["wchar_t"],
    "P": pointer_to(VOID),
    "z": pointer_to(BUILTIN["char"].as_const()),
    "Z": pointer_to(BUILTIN["wchar_t"].as_const()),
}


def from_ctypes(ctype: Any) -> CType | None:
    """The C type that a ctypes class stands for, or None if it is not one that can be passed."""
    if not isinstance(ctype, type):
        return None
    details: Any = ctype
    if issubclass(ctype, (ctypes.Structure, ctypes.Union)):
        kind = "struct" if hasattr(ctype, "_fields_") else "opaque"
        return CType(kind, ctype.__name__, ctype)
    if issubclass(ctype, (ctypes._Pointer, ctypes.Array)):
        target = from_ctypes(details._type_)
        return target and pointer_to(target, getattr(ctype, "_length_", None))
    if issubclass(ctype, FUNCTION_POINTER):
        result = VOID if details._restype_ is None else from_ctypes(details._restype_)
        parameters = [("", known) for known in map(from_ctypes, details._argtypes_) if known]
        if result is None or len(parameters) != len(details._argtypes_):
            return None
        return pointer_to(CType("function", target=result, parameters=parameters))
    is_swapped = ctype.__name__.endswith(("_be", "_le"))  # as in c_double.__ctype_be__
    is_simple = issubclass(ctype, ctypes._SimpleCData) and not is_swapped
    return _BY_LETTER.get(details._type_) if is_simple else None
