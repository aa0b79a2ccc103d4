"""The C type that a ctypes class in `types=` stands for."""

from __future__ import annotations

import ctypes

from pyrtmod.cabi.standard_types import STANDARD_TYPES
from pyrtmod.cabi.types import VOID, Array, CType, Parameter, Record, Signature, decayed, pointer_to
from pyrtmod.cabi.types.base import FUNCTION_POINTER
from pyrtmod.cabi.types.members import require_c_layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CHAR, _WIDE_CHAR = STANDARD_TYPES["char"], STANDARD_TYPES["wchar_t"]
_BY_LETTER = {
    type.ctype._type_: type
    for type in reversed(STANDARD_TYPES.values())
    if type.ctype and type not in (_CHAR, _WIDE_CHAR)
}
_BY_LETTER.update(c=_CHAR, u=_WIDE_CHAR, P=pointer_to(VOID))
_BY_LETTER.update(z=pointer_to(_CHAR, const=True), Z=pointer_to(_WIDE_CHAR, const=True))


def from_ctypes(ctype: Any) -> CType:
    """`ctype` has passed `has_c_type`, or is None for a function's missing result."""
    if ctype is None:
        return VOID
    if issubclass(ctype, (ctypes.Structure, ctypes.Union)):
        require_c_layout(ctype)
        return Record(ctype.__name__, ctype if hasattr(ctype, "_fields_") else None)
    if issubclass(ctype, ctypes._Pointer):
        return pointer_to(from_ctypes(ctype._type_))
    if issubclass(ctype, ctypes.Array):
        element = from_ctypes(ctype._type_)  # with rows, no length is demanded of an argument
        return Array(element, 0 if isinstance(element, Array) else ctype._length_)
    if issubclass(ctype, FUNCTION_POINTER):
        parts = ctype._restype_, *getattr(ctype, "_argtypes_", ())
        result, *parameters = (Parameter(decayed(from_ctypes(part))) for part in parts)
        return pointer_to(Signature(result, parameters))
    return _BY_LETTER[ctype._type_]
