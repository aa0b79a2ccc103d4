"""Check a Python value against a C pointer type, and find the memory that it stands for."""

from __future__ import annotations

import ctypes
import re

from pyrtmod.arrays import dtypes
from pyrtmod.arrays.exchange import as_tensor, plain_scalar
from pyrtmod.arrays.memory import address_of
from pyrtmod.cabi.ctype import FUNCTION_POINTER, from_ctypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.cabi.ctype import CType

MAX_ADDRESS = ctypes.c_size_t(-1).value
_FIRST_PAGE = 4096  # never mapped
_REFERENCE: Any = type(ctypes.byref(ctypes.c_int()))
_CTYPES_DATA: Any = ctypes.Array.__mro__[1]


class Memory:
    """`size` bytes that `owner` keeps at `address`. The size is None for a bare address."""

    __slots__ = ("address", "size", "readonly", "owner")

    def __init__(
        self, address: int, size: int | None, owner: object = None, readonly: bool = False
    ) -> None:
        self.address = address
        self.size = size
        self.owner = owner
        self.readonly = readonly


def pointee(pointer: CType, value: Any) -> Memory:
    """What `value` points to as a `pointer`, without copying any buffer."""
    target = pointer.target
    is_data = target.kind not in ("void", "opaque", "function")  # those may carry small numbers
    if value is not (scalar := plain_scalar(value)):
        if is_data and not isinstance(scalar, (str, bytes)):
            raise TypeError(f"expected an array, not a NumPy {type(value).__name__} scalar")
        value = scalar
    if value is None:
        return Memory(0, None)
    if isinstance(value, int) and not isinstance(value, bool):
        if not 0 <= value <= MAX_ADDRESS:
            raise OverflowError(f"{value} is not an address")
        if is_data and 0 < value < _FIRST_PAGE:
            raise ValueError(f"{value} is not an address; pass a buffer that holds the value")
        return Memory(value, None)
    if isinstance(value, (_CTYPES_DATA, _REFERENCE)):
        memory = _from_ctypes(target, value)
    elif isinstance(value, str):
        memory = _from_text(target, value)
    elif target.kind == "function":
        raise TypeError(f"expected a callable, an address or None, not {type(value).__name__}")
    elif target.name == "FILE":
        raise TypeError(f"expected a FILE * from fopen, not {type(value).__name__}")
    else:
        memory = _from_array(target, value)
    if memory.readonly and not target.const:
        raise TypeError(
            f"the data is read-only and {pointer} is not const; pass a writable buffer such as a "
            "bytearray, or declare the parameter const"
        )
    if memory.size is not None and target.ctype is not None and target.kind != "opaque":
        if memory.size and memory.address % ctypes.alignment(target.ctype):
            raise ValueError(f"the data is not aligned for {target}")
        count = memory.size // ctypes.sizeof(target.ctype) if pointer.length else 0
        if count < (pointer.length or 0):
            raise ValueError(f"expected at least {pointer.length} elements, not {count}")
    return memory


def _from_text(target: CType, text: str) -> Memory:
    if target.kind not in ("char", "wchar"):
        hint = "; encode it to bytes" * (target.kind == "void" or _is_byte(target))
        raise TypeError(f"expected a buffer, an address or None, not str{hint}")
    if "\0" in text:
        raise ValueError("a NUL character would end the C string early; pass bytes if it is meant")
    buffer: ctypes.Array[Any]
    if target.kind == "char":
        buffer = ctypes.create_string_buffer(text.encode("utf-8", "surrogateescape"))
    else:
        buffer = ctypes.create_unicode_buffer(text)
    return Memory(ctypes.addressof(buffer), ctypes.sizeof(buffer), buffer, readonly=True)


def _from_ctypes(target: CType, value: Any) -> Memory:
    if isinstance(value, _REFERENCE):
        referent = value._obj
        address = ctypes.cast(value, ctypes.c_void_p).value or 0
        _require_elements(target, type(referent))
        return Memory(
            address, ctypes.addressof(referent) + ctypes.sizeof(referent) - address, referent
        )
    own = from_ctypes(type(value))
    is_pointer = own is not None and own.kind == "pointer" and own.length is None
    # As in ctypes, a pointer that is given for a pointer to a pointer is passed by reference.
    if own and is_pointer and not (target.kind == "pointer" and _matches(target, own)):
        if target.kind == "function" and isinstance(value, FUNCTION_POINTER):
            _require_arity(target, value)
        elif own.target.kind != "void" and not _matches(target, own.target):
            raise TypeError(f"expected a pointer to {target}, not {type(value).__name__}")
        address = ctypes.c_void_p.from_buffer(value).value or 0
        return Memory(address, None, value, readonly=isinstance(value._objects, bytes))
    _require_elements(target, type(value))
    return Memory(ctypes.addressof(value), ctypes.sizeof(value), value)


def _require_arity(function: CType, value: Any) -> None:
    given = len(getattr(value, "_argtypes_", None) or function.parameters)
    if given != len(function.parameters):
        raise TypeError(
            f"expected a callback with {len(function.parameters)} parameters, not {given}"
        )


def _require_elements(target: CType, ctype: Any) -> None:
    while issubclass(ctype, ctypes.Array):
        ctype = ctype._type_
    element = from_ctypes(ctype)
    if element is None or not _matches(target, element):
        raise TypeError(f"expected elements of type {target}, not {ctype.__name__}")


def _is_byte(type: CType) -> bool:
    return type.kind in ("char", "int") and ctypes.sizeof(type.ctype) == 1


def _matches(expected: CType, given: CType) -> bool:
    if expected.kind in ("void", "opaque") or (_is_byte(expected) and _is_byte(given)):
        return True
    if expected.kind != given.kind:
        return False
    if expected.kind == "pointer":
        return given.target.kind == "void" or _matches(expected.target, given.target)
    if expected.kind == "struct":
        return issubclass(given.ctype, expected.ctype)
    if expected.kind == "function":
        return True
    same_size = ctypes.sizeof(expected.ctype) == ctypes.sizeof(given.ctype)
    return same_size and (expected.kind != "int" or expected.is_signed() == given.is_signed())


def accepts_dtype(target: CType, dtype: dtypes.DataType) -> bool:
    if target.kind in ("void", "opaque"):
        return True
    if dtype.itemsize != ctypes.sizeof(target.ctype) or dtype.lanes != 1:
        return False
    if _is_byte(target) or target.kind in ("pointer", "wchar"):
        return dtype.code in (dtypes.INT, dtypes.UINT)
    if target.kind == "int":
        return dtype.code == (dtypes.INT if target.is_signed() else dtypes.UINT)
    return dtype.code == {"float": dtypes.FLOAT, "bool": dtypes.BOOL}.get(target.kind)


def _from_array(target: CType, value: Any) -> Memory:
    try:
        buffer = memoryview(value)
    except (TypeError, ValueError, BufferError):
        buffer = None
    if buffer is not None and _takes_as_bytes(target, buffer):
        is_compact = buffer.c_contiguous
        memory = Memory(
            address_of(buffer),
            buffer.nbytes,
            value if type(value) is bytes else buffer,
            buffer.readonly,
        )
    else:
        tensor = as_tensor(value)
        if tensor is None:
            raise TypeError(f"expected a buffer, an address or None, not {type(value).__name__}")
        if not accepts_dtype(target, tensor.dtype):
            raise TypeError(f"expected elements of type {target}, not {tensor.dtype}")
        is_compact = tensor._strides is None
        memory = Memory(tensor.data_ptr, tensor._nbytes, tensor, tensor._readonly)
    if not is_compact:
        raise ValueError(
            "the array is not contiguous; numpy.ascontiguousarray() makes a copy that is"
        )
    return memory


def _takes_as_bytes(target: CType, buffer: memoryview) -> bool:
    """Whether the buffer fits, whatever Tensor makes of it: it may hold records or long doubles."""
    letters = buffer.format.lstrip("@=<")
    if target.kind in ("void", "opaque"):
        return letters != "O"
    if _is_byte(target):
        return letters in ("B", "b", "c") or letters.endswith("s")
    if buffer.itemsize != ctypes.sizeof(target.ctype):
        return False
    if target.kind == "struct":
        own = memoryview(target.ctype()).format  # just "B" where ctypes cannot describe it
        return letters[0] == "T" and (own == "B" or _fields_of(own) == _fields_of(letters))
    return letters[0] in {"float": "g", "pointer": "P", "wchar": "uw"}.get(target.kind, "")


def _fields_of(format: str) -> str:
    """A record's format without names and padding, in the spelling that NumPy and ctypes share."""
    bare = re.sub(r"\((\d+)\)c", r"\1s", re.sub(r":[^:]*:|[@=<]|\d*x", "", format))
    long = "qQ" if ctypes.sizeof(ctypes.c_long) == 8 else "iI"
    return bare.translate(str.maketrans("lLP", long + "Q"))
