"""Pointers: check a Python value against one, and find the memory that it stands for."""

from __future__ import annotations

import ctypes

from pyrtmod.arrays.dtypes import INT, UINT
from pyrtmod.arrays.exchange import as_tensor, plain_scalar
from pyrtmod.arrays.memory import address_of
from pyrtmod.arrays.tensor import dltensor_of
from pyrtmod.cabi.types.base import FUNCTION_POINTER, CType, element_of, has_c_type, letter_of
from pyrtmod.resources.handles import Handle, local_address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.arrays.tensor import Tensor
    from pyrtmod.cabi.calls import Arguments

DLPACK_STRUCTS = ("DLTensor", "DLManagedTensor", "DLManagedTensorVersioned")
_MAX_ADDRESS = ctypes.c_size_t(-1).value
_FIRST_PAGE = 4096  # never mapped
_REFERENCE: Any = type(ctypes.byref(ctypes.c_int()))
_CTYPES_DATA: Any = ctypes.Array.__mro__[1]
# from_buffer refuses what is read-only, empty or not contiguous.
_BORROW = """
    try:
        if {takes_bytes} and type({name}) is bytes:
            at_{name} = {name}
        else:
            view = memoryview({name})
            at_{name} = byref(first_byte(view)) if view.format in {formats} else None
    except (TypeError, ValueError, BufferError):
        at_{name} = None"""


class Code:
    """What a ctypes function points to, for which ctypes has no class."""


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


class Pointer(CType):
    """`const` is said of the target. One written as an array needs `length` elements."""

    dtype_codes, buffer_letters = (INT, UINT), "P"

    def __init__(
        self, target: CType, const: bool = False, length: int = 0, typed: bool = False
    ) -> None:
        self.typed = typed
        self.target = target
        self.const = const
        self.length = length
        self.target_name = name = target.spelled(const)
        super().__init__(f"{name}*" if name.endswith("*") else f"{name} *", ctypes.c_void_p)

    def spelled(self, const: bool = False) -> str:
        return self.name

    def as_ctypes(self) -> Any:
        target = self.target.as_ctypes()
        return ctypes.c_void_p if target is None else ctypes.POINTER(target)

    def check(self, value: Any) -> int:
        if isinstance(value, Handle):
            return local_address(value)
        memory = self.memory_of(value)
        if memory.size is not None:
            raise TypeError("return an address, since nothing would keep this object alive")
        return memory.address

    def to_c(self, value: Any, call: Arguments) -> ctypes.c_void_p:
        if isinstance(value, Handle):
            call.add_handle(value)
            return ctypes.c_void_p(local_address(value))
        return ctypes.c_void_p(self.address_for(value, call))

    def address_for(self, value: Any, call: Arguments) -> int:
        memory = self.memory_of(value)
        call.kept.append(memory.owner)
        return memory.address

    def result_ctype(self, writable_text: bool = False) -> Any:
        """Strings become bytes, typed pointers ctypes pointers, and other pointers addresses."""
        return self.target.pointer_ctype(writable_text and not self.const)

    def from_c(self, raw: Any) -> Any:
        return None if isinstance(raw, ctypes._Pointer) and not raw else raw

    def fast_step(self, name: str) -> tuple[str, str, str] | None:
        if self.length:
            return None
        if self.target.ctype is None:
            return (
                "",
                f"type({name}) is int and 0 <= {name} <= {_MAX_ADDRESS}",
                f"as_{name}({name})",
            )
        formats = self.target.fast_formats()
        borrow = _BORROW.format(
            name=name, formats=formats, takes_bytes=self.const and "B" in formats
        )
        return (borrow, f"at_{name} is not None", f"at_{name}") if formats else None

    def accepts_ctypes(self, given: Any) -> bool:
        if (pointee := _pointee_class(given)) is None:
            return letter_of(given) == "P"
        return self.target.accepts_ctypes(element_of(pointee))

    def memory_of(self, value: Any) -> Memory:
        """What `value` points to, without copying any buffer."""
        layout = self.target.ctype  # pointers to what has none may carry small numbers
        if value is not (scalar := plain_scalar(value)):
            if layout and not isinstance(scalar, (str, bytes)):
                raise TypeError(f"expected an array, not a NumPy {type(value).__name__} scalar")
            value = scalar
        if value is None:
            return Memory(0, None)
        if isinstance(value, int) and not isinstance(value, bool):
            if not 0 <= value <= _MAX_ADDRESS:
                raise OverflowError(f"{value} is not an address")
            if layout and 0 < value < _FIRST_PAGE:
                raise ValueError(f"{value} is not an address; pass a buffer that holds the value")
            return Memory(value, None)
        if isinstance(value, (_CTYPES_DATA, _REFERENCE)):
            memory = self._memory_of_ctypes(value)
        elif isinstance(value, str):
            text = self.target.text_buffer(value)
            memory = Memory(ctypes.addressof(text), ctypes.sizeof(text), text, readonly=True)
        else:
            memory = self.memory_of_array(value)
        if memory.readonly and not self.const:
            raise TypeError(
                f"the data is read-only and {self} is not const; pass a writable buffer such as a "
                "bytearray, or declare the parameter const"
            )
        if memory.size is not None and layout:
            if memory.size and memory.address % ctypes.alignment(layout):
                raise ValueError(f"the data is not aligned for {self.target_name}")
            if self.length and (count := memory.size // ctypes.sizeof(layout)) < self.length:
                raise ValueError(f"expected at least {self.length} elements, not {count}")
        return memory

    def memory_of_array(self, value: Any) -> Memory:
        if self.target.name == "FILE":
            raise TypeError(f"expected a FILE * from fopen, not {type(value).__name__}")
        try:
            view = memoryview(value)
        except (TypeError, ValueError, BufferError):
            view = None
        if view is not None and self.target.accepts_buffer(
            view.format.lstrip("@=<"), view.itemsize
        ):
            is_compact, owner = view.c_contiguous, value if type(value) is bytes else view
            memory = Memory(address_of(view), view.nbytes, owner, view.readonly)
        elif (tensor := as_tensor(value)) is None:
            raise TypeError(f"expected a buffer, an address or None, not {type(value).__name__}")
        elif not self.target.accepts_dtype(tensor.dtype):
            raise TypeError(f"expected elements of type {self.target_name}, not {tensor.dtype}")
        else:
            is_compact = tensor.byte_strides is None
            memory = Memory(tensor.data_ptr, tensor.nbytes, tensor, tensor.readonly)
        if not is_compact:
            raise ValueError(
                "the array is not contiguous; numpy.ascontiguousarray() makes a copy that is"
            )
        return memory

    def require_pointer(self, value: Any) -> None:
        """Refuse a ctypes pointer to another type."""
        pointee = _pointee_class(type(value))
        if pointee and not self.target.accepts_ctypes(pointee):
            raise TypeError(f"expected a pointer to {self.target_name}, not {type(value).__name__}")

    def _memory_of_ctypes(self, value: Any) -> Memory:
        if isinstance(value, _REFERENCE):
            address, value = ctypes.cast(value, ctypes.c_void_p).value or 0, value._obj
        elif self._is_own_value(type(value)):
            self.require_pointer(value)
            address = ctypes.c_void_p.from_buffer(value).value or 0
            return Memory(address, None, value, readonly=isinstance(value._objects, bytes))
        else:
            address = ctypes.addressof(value)
        element = element_of(type(value))
        if not (has_c_type(element) and self.target.accepts_ctypes(element)):
            raise TypeError(f"expected elements of type {self.target_name}, not {element.__name__}")
        return Memory(address, ctypes.addressof(value) + ctypes.sizeof(value) - address, value)

    def _is_own_value(self, given: Any) -> bool:
        """As in ctypes, a pointer that is given for a pointer to it is passed by reference."""
        if not (_pointee_class(given) or letter_of(given) == "P") or not has_c_type(given):
            return False
        return not (isinstance(self.target, Pointer) and self.target.accepts_ctypes(given))


class TensorPointer(Pointer):
    """A pointer to one of DLPack's structs, which is made for any array."""

    @property
    def is_managed(self) -> bool:
        """Whether C takes a reference of its own, which it gives back through the deleter."""
        return self.target.name != "DLTensor"

    @property
    def is_versioned(self) -> bool:
        return self.target.name.endswith("Versioned")

    def tensor_of(self, value: Any) -> Tensor | None:
        tensor = None if isinstance(value, _CTYPES_DATA) else as_tensor(value)
        can_say_so = self.is_versioned if self.is_managed else self.const
        if tensor and tensor.readonly and not can_say_so:
            raise TypeError(f"the array is read-only, which {self} cannot express")
        return tensor

    def address_for(self, value: Any, call: Arguments) -> int:
        if (tensor := self.tensor_of(value)) is None:
            return super().address_for(value, call)
        call.kept.append(tensor)
        if self.is_managed:
            call.add_loan(tensor, self.is_versioned)
        return dltensor_of(tensor)


def _pointee_class(ctype: Any) -> Any:
    """What a ctypes class points to; None for c_void_p, and for what is no pointer."""
    if issubclass(ctype, ctypes._Pointer):
        return ctype._type_
    if issubclass(ctype, FUNCTION_POINTER):
        return Code
    return {"z": ctypes.c_char, "Z": ctypes.c_wchar}.get(letter_of(ctype) or "")
