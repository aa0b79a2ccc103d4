"""How a value from C reaches Python, as a result or as a callback's argument."""

from __future__ import annotations

import ctypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.cabi.ctype import CType


def incoming_ctype(type: CType, writable_text: bool = False) -> Any:
    """Strings become bytes, typed pointers ctypes pointers, and other pointers addresses."""
    if type.kind != "pointer":
        return type.ctype
    target = type.target
    if target.kind in ("void", "opaque", "function"):
        return ctypes.c_void_p
    if target.kind in ("char", "wchar"):
        is_narrow = target.kind == "char"
        if writable_text and not target.const:
            return ctypes.POINTER(ctypes.c_char if is_narrow else ctypes.c_wchar)
        return ctypes.c_char_p if is_narrow else ctypes.c_wchar_p
    return ctypes.POINTER(incoming_ctype(target))


def none_for_null(value: Any) -> Any:
    return None if isinstance(value, ctypes._Pointer) and not value else value
