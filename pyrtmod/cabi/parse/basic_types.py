"""The types that are spelled with keywords, such as `long unsigned int` and `double _Complex`."""

from __future__ import annotations

import ctypes
import os
import sys

from pyrtmod.cabi.standard_types import STANDARD_TYPES
from pyrtmod.cabi.types import Complex, CType, Float, Integer, Unsupported

COMMON_WORDS = ("signed", "unsigned", "short", "long", "int", "char", "float", "double", "void")
_SYNONYMS = {
    "__signed": "signed", "__signed__": "signed", "__complex__": "_Complex", "__int8": "char",
    "__int16": "short", "__int32": "int", "__int64": "long long", "_Float32": "float",
    "_Float64": "double", "_Float32x": "double", "_Float64x": "long double",
    "__int128_t": "__int128", "__uint128_t": "__int128",
}  # fmt: skip
_WITHOUT_CTYPES = {
    "__int128": (16, "128-bit integers"),
    **dict.fromkeys(("_Float128", "__float128"), (16, "128-bit floats")),
    **dict.fromkeys(("_Float16", "__fp16", "__bf16"), (2, "16-bit floats")),
}
WORDS = frozenset((*COMMON_WORDS, *_SYNONYMS, *_WITHOUT_CTYPES, "_Complex"))
_WORD_SIZE = ctypes.sizeof(ctypes.c_void_p)
_MODE_SIZES = {
    "QI": 1,
    "byte": 1,
    "HI": 2,
    "SI": 4,
    "DI": 8,
    "word": _WORD_SIZE,
    "pointer": _WORD_SIZE,
}


def _va_list_size() -> int:
    if sys.platform == "win32" or _WORD_SIZE < 8:
        return _WORD_SIZE
    return {"x86_64": 24, "aarch64": 32}.get(os.uname().machine, _WORD_SIZE)


# As a parameter it is a pointer on every platform, so one that C made can be passed on.
VA_LIST = Unsupported("va_list", "Python cannot make a va_list", _va_list_size(), _WORD_SIZE)


def basic_type(spelled: list[str]) -> CType | None:
    words = " ".join(_SYNONYMS.get(word, word) for word in spelled).split()
    if "_Complex" in words:
        part = basic_type([word for word in words if word != "_Complex"] or ["double"])
        if isinstance(part, Float):
            return Complex(f"{part} _Complex", part)
        size = part.size if isinstance(part, Unsupported) else None
        return part and Unsupported(
            f"{part} _Complex", f"complex {part} is not supported", size and 2 * size, size
        )
    for word in words:
        if word in _WITHOUT_CTYPES:
            size, what = _WITHOUT_CTYPES[word]
            return Unsupported(word, f"{what} are not supported", size, size)
    signs = [word for word in words if word in ("signed", "unsigned")]
    rest = sorted((word for word in words if word not in signs), key=COMMON_WORDS.index)
    if rest[-1:] == ["int"] and rest[0] in ("short", "long"):
        rest.pop()
    name = " ".join(rest) or "int"
    if signs == ["signed"] and name in ("short", "int", "long", "long long"):
        signs = []
    return STANDARD_TYPES.get(" ".join([*signs, name]))


def in_mode(type: CType, mode: str) -> CType:
    """What GCC's `mode` attribute makes of a type."""
    if isinstance(type, Integer) and mode in _MODE_SIZES:
        return STANDARD_TYPES[f"{'int' if type.low else 'uint'}{8 * _MODE_SIZES[mode]}_t"]
    size = 16 if mode == "TI" else None
    return Unsupported(f"{type} in mode {mode}", f"the mode {mode} is not supported", size, size)
