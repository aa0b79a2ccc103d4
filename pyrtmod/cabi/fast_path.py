"""Straight-line code for a C function's usual arguments; all others take the general path."""

from __future__ import annotations

import ctypes
import keyword
import re
import struct

from pyrtmod.arrays.dtypes import dtype_of_format
from pyrtmod.cabi.pointers import MAX_ADDRESS, accepts_dtype
from pyrtmod.cabi.results import incoming_ctype
from pyrtmod.function import specialize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.cabi.ctype import CType
    from pyrtmod.cabi.declaration import Declaration
    from pyrtmod.dso.library import DSOLibrary

_SMALL = (1 << 30) - 1  # CPython compares ints up to here much faster
_FLOAT_MAX = 3.4028234663852886e38
_TEMPLATE = """
def call({parameters}):
    mapping = library._mapping{borrows}
    if mapping is not None and not mapping.image.calls_back{conditions}:
        return native({arguments}){finish}
    return general({names})
"""
# from_buffer refuses what is read-only, empty or not contiguous.
_BORROW = """
    try:
        if {takes_bytes} and type({a}) is bytes:
            p{a} = {a}
        else:
            view = memoryview({a})
            p{a} = byref(first_byte(view)) if view.format in {formats} else None
    except (TypeError, ValueError, BufferError):
        p{a} = None"""


def with_fast_path(
    library: DSOLibrary,
    declaration: Declaration,
    native: Callable[..., Any],
    general: Callable[..., Any],
) -> Callable[..., Any]:
    steps = [_step(type, index) for index, type in enumerate(declaration.parameters)]
    if declaration.release or declaration.errno or None in steps:
        return general
    usable = [step for step in steps if step]
    names = ", ".join(f"a{index}" for index in range(len(steps)))
    result = incoming_ctype(declaration.result)
    source = _TEMPLATE.format(
        parameters=f"{names}, /" if names else "",
        conditions="".join(f" and {condition}" for _, condition, _ in usable),
        borrows="".join(borrow for borrow, _, _ in usable),
        arguments=", ".join(argument for _, _, argument in usable),
        finish=" or None" if result and issubclass(result, ctypes._Pointer) else "",
        names=names,
    )
    helpers = {f"as{i}": _converter(type) for i, type in enumerate(declaration.parameters)}
    helpers.update(byref=ctypes.byref, first_byte=ctypes.c_char.from_buffer)
    helpers.update(library=library, native=native, general=general)
    # Python checks the count itself, and should use the C names when it complains.
    for index, name in enumerate(declaration.parameter_names):
        if not (keyword.iskeyword(name) or name[0] == "_" or re.search(rf"\b{name}\b", source)):
            source = re.sub(rf"\ba{index}\b", name, source)
    call = specialize(source, helpers)
    call.__name__ = call.__qualname__ = declaration.name
    return call


def _converter(expected: CType) -> Any:
    # A pointer-sized integer is passed as a pointer is, and ctypes makes that in a third the time.
    is_word = expected.kind == "int" and ctypes.sizeof(expected.ctype) == struct.calcsize("P")
    return (ctypes.c_void_p if is_word else expected.ctype).from_param


def _step(expected: CType, index: int) -> tuple[str, str, str] | None:
    """Source text: what to do first, when the argument is a usual one, and what ctypes gets."""
    a = f"a{index}"
    converted = f"as{index}({a})"
    if expected.kind == "float":
        in_range = f" and {-_FLOAT_MAX} <= {a} <= {_FLOAT_MAX}" * (expected.ctype is ctypes.c_float)
        return "", f"type({a}) is float{in_range}", converted
    if expected.kind == "bool":
        return "", f"type({a}) is bool", converted
    if expected.kind in ("int", "char", "wchar"):
        low, high = expected.limits()
        in_range = f"{low} <= {a} <= {high}"
        if high > _SMALL:
            in_range = f"({a} >= {max(low, -_SMALL)} and {a} <= {_SMALL} or {in_range})"
        condition = f"type({a}) is int and {in_range}"
        return "", condition, a if expected.ctype is ctypes.c_int else converted
    if expected.kind != "pointer" or expected.length:
        return None
    target = expected.target
    if target.kind in ("struct", "pointer", "wchar"):
        return None
    if target.kind not in ("int", "float", "bool", "char"):
        return "", f"type({a}) is int and 0 <= {a} <= {MAX_ADDRESS}", converted
    formats = [
        f for f in "dfBblLiIqQhH?" if accepts_dtype(target, dtype_of_format(f, struct.calcsize(f)))
    ]
    borrow = _BORROW.format(
        a=a, formats=tuple(formats), takes_bytes=target.const and "B" in formats
    )
    return borrow, f"p{a} is not None", f"p{a}"
