"""Pointers: check a Python value against one, and find the memory that it stands for."""

from __future__ import annotations

import ctypes
import os

from pyrtmod.arrays.buffers import address_of
from pyrtmod.arrays.dtypes import INT, UINT, plain_scalar
from pyrtmod.arrays.tensor import COPIED, as_tensor, dltensor_of, is_contiguous, is_producers_copy
from pyrtmod.cabi.types.aggregates import Record
from pyrtmod.cabi.types.base import (
    CTYPES_DATA,
    FUNCTION_POINTER,
    RECORDS,
    REFERENCE,
    VOID,
    CType,
    element_of,
    has_c_type,
    holds_pointers,
    letter_of,
    parameters_of,
    pointee_class,
)
from pyrtmod.cabi.types.numbers import Character, CString, text_at
from pyrtmod.errors import ARGUMENT_ERRORS, in_context
from pyrtmod.function import Function
from pyrtmod.resources.handle import Handle, RemoteOwner, local_address, owner_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pyrtmod.arrays.tensor import Tensor
    from pyrtmod.cabi.calls import Arguments
    from pyrtmod.cabi.types.base import Naming
    from pyrtmod.dso.library import LibraryHandle


DLPACK_STRUCTS = ("DLTensor", "DLManagedTensor", "DLManagedTensorVersioned")
MAX_ADDRESS = ctypes.c_size_t(-1).value
_FIRST_PAGE = 4096  # never mapped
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
_POINTER_OR_RECORD = """
    at_{name} = {name} if type({name}) is as_{name} else (
        byref({name}) if type({name}) is as_{name}._type_ else None)"""
_NOTHING = (ctypes.c_longdouble * 1)()  # where empty arrays lie, if their own place is misaligned


class Memory:
    """`size` bytes that `owner` keeps at `address`. The size is None for a bare address.

    `room` is how far C may go from there, which is further for an element of an array.
    """

    __slots__ = ("address", "size", "room", "readonly", "owner")

    def __init__(self, address: int, size: int | None, owner: object = None, readonly: bool = False) -> None:
        self.address = address
        self.size = self.room = size
        self.owner = owner
        self.readonly = readonly


class Pointer(CType):
    """`const` is said of the target. One written as an array needs `length` elements."""

    dtype_codes, buffer_letters = (INT, UINT), "P"
    row = 1  # the elements that each of `n` stands for, which is 3 in `T x[n][3]`

    def __init__(self, target: CType, const: bool = False, length: int = 0, typed: bool = False) -> None:
        self.typed = typed
        self.target = target
        self.const = const
        self.length = length
        self.is_text: bool = isinstance(target, Character)
        self.converts_results = typed and ((self.is_text and not const) or target.is_function)
        self._is_typed_record = typed and isinstance(target, Record)
        self._takes_strings = isinstance(target, Pointer) and target.is_text
        self.depth: int = 1 + target.depth if isinstance(target, Pointer) else 1  # its stars
        self.target_name = name = target.spelled(const)
        super().__init__(f"{name}*" if name.endswith("*") else f"{name} *", ctypes.c_void_p)

    def spelled(self, const: bool = False) -> str:
        return self.name

    def as_ctypes(self) -> Any:
        if isinstance(self.target, Character):
            return self.target.text_ctype
        target = self.target.element_ctype()
        return ctypes.c_void_p if target is None else ctypes.POINTER(target)

    def annotation(self, result: bool = False, name_of: Naming | None = None) -> str:
        target = self.target
        pointee = target.annotation(result, name_of) if isinstance(target, Record) else "typing.Any"
        pointer = f"ctypes._Pointer[{pointee}]"
        if result:
            if isinstance(target, Character):
                return f"{target.text_type} | None"
            return "int | None" if self.result_ctype() is ctypes.c_void_p else f"{pointer} | None"
        hints = [pointer, "ctypes._CArgObject", "ctypes.c_void_p", "pyrtmod.Handle", "int", "None"]
        if self._is_typed_record:
            return " | ".join([pointee, *hints])
        if self.is_text and self.const:
            hints.insert(0, "str | os.PathLike[str]")
        elif self._takes_strings:
            hints.insert(0, "typing.Sequence[str | bytes | os.PathLike[str] | None]")
        return " | ".join(["Buffer", "pyrtmod.Tensor", *hints])

    def as_const(self) -> Pointer:
        """It also takes what is read-only, and is still spelled as this one is."""
        lenient = Pointer.__new__(type(self))
        vars(lenient).update(vars(self), const=True)
        return lenient

    # From C

    def result_ctype(self) -> Any:
        """Strings become bytes, pointers to a layout ctypes pointers, and others addresses."""
        target = self.target
        if self.typed and self.is_text and not self.const:
            return self.argument_ctype()
        if self.typed or self.is_text:
            return self.as_ctypes()
        pointee = target.result_ctype() if isinstance(target, Pointer) else target.ctype
        return ctypes.c_void_p if pointee is None else ctypes.POINTER(pointee)

    def argument_ctype(self) -> Any:
        if self.is_text and not self.const:  # it may be there to be filled
            return ctypes.POINTER(self.target.element_ctype())
        return self.result_ctype()

    def argument_from_c(self, raw: Any) -> Any:
        return None if isinstance(raw, ctypes._Pointer) and not raw else raw

    def from_c(self, raw: Any, library_handle: LibraryHandle | None = None) -> Any:
        if isinstance(raw, ctypes._Pointer) and raw and self.is_text:
            return text_at(raw)
        return self.argument_from_c(raw)

    def for_handle(self, address: int) -> Any:
        """What a Handle holds for a result of this type."""
        if self.typed and self.argument_ctype() is not ctypes.c_void_p:
            return ctypes.cast(address, ctypes.POINTER(self.target.element_ctype()))
        return address

    def holds_pointers(self) -> bool:
        return True

    def exposes_as_result(self) -> bool:
        return self.result_ctype() not in (ctypes.c_char_p, ctypes.c_wchar_p)

    def exposes_as_argument(self) -> bool:
        return not self.const and self.target.holds_pointers()

    # To C

    def check(self, value: Any) -> int:
        if isinstance(value, Handle):
            return self._address_in(value)
        memory = self.memory_of(value)
        if memory.size is not None:
            raise TypeError("return an address, since nothing would keep this object alive")
        return memory.address

    def to_c(self, value: Any, call: Arguments) -> ctypes.c_void_p:
        if isinstance(value, Handle):
            call.add_handle(value)
            return ctypes.c_void_p(self._address_in(value))
        return ctypes.c_void_p(self.address_for(value, call))

    def _address_in(self, handle: Handle) -> int:
        value = handle.value
        if isinstance(value, Function) and not isinstance(owner_of(handle), RemoteOwner):
            return self.memory_of(value).address
        if self.typed:
            self.require_pointer(value)
        return local_address(handle)

    def address_for(self, value: Any, call: Arguments) -> int:
        memory = self.memory_of(value)
        call.kept.append(memory)
        return memory.address

    def exposes_through(self, memory: Memory) -> bool:
        """Whether C may give addresses that way, though the prototype does not say so."""
        if isinstance(memory.owner, FUNCTION_POINTER):
            return any(map(holds_pointers, parameters_of(memory.owner)))
        if self.const or not isinstance(memory.owner, CTYPES_DATA) or self.target.ctype:
            return False
        given = type(memory.owner)
        written = given if memory.size is not None else pointee_class(given)
        return bool(written) and holds_pointers(written)

    @property
    def element_size(self) -> int:
        return ctypes.sizeof(self.target.ctype) if self.target.ctype else 1

    def fast_step(self, name: str) -> tuple[str, str, str] | None:
        if self.length:
            return None
        if self._is_typed_record:
            return _POINTER_OR_RECORD.format(name=name), f"at_{name} is not None", f"at_{name}"
        if self.target.ctype is None:
            is_address = f"type({name}) is int and 0 <= {name} <= {MAX_ADDRESS}"
            return "", is_address, f"as_{name}({name})"
        formats = self.target.fast_formats()
        borrow = _BORROW.format(name=name, formats=formats, takes_bytes=self.const and "B" in formats)
        return (borrow, f"at_{name} is not None", f"at_{name}") if formats else None

    def fast_converter(self) -> Any:
        return self.as_ctypes() if self._is_typed_record else super().fast_converter()

    def _may_point_to(self, given: Any) -> bool:
        if self.typed and isinstance(self.target, Record):
            return self.target.is_class(given)
        return self.target.accepts_ctypes(given)

    def accepts_ctypes(self, given: Any) -> bool:
        if (pointee := pointee_class(given)) is None:
            return letter_of(given) == "P"
        return self._may_point_to(element_of(pointee))

    def memory_of(self, value: Any) -> Memory:
        """What `value` points to, without copying any buffer."""
        layout = self.target.ctype  # pointers to what has none may carry small numbers
        if value is not (scalar := plain_scalar(value)):
            if layout and not isinstance(scalar, (str, bytes)):
                raise TypeError(f"expected an array, not a NumPy {type(value).__name__} scalar")
            value = scalar
        if isinstance(value, (CString, Function)):
            value = getattr(value, "_as_parameter_", value)
        if value is None:
            return Memory(0, None)
        if isinstance(value, int) and not isinstance(value, bool):
            if not 0 <= value <= MAX_ADDRESS:
                raise OverflowError(
                    f"{value} is not an address; for a marker such as (void *)-1, pass ctypes.c_void_p(-1)"
                )
            if layout and 0 < value < _FIRST_PAGE:
                raise ValueError(f"{value} is not an address; pass a buffer that holds the value")
            return Memory(value, None)
        if isinstance(value, (CTYPES_DATA, REFERENCE)):
            memory = self._memory_of_ctypes(value)
        elif isinstance(value, (str, os.PathLike)):
            memory = Memory(*self.target.text_memory(value), value, readonly=True)
        elif isinstance(value, (list, tuple)) and self._takes_strings:
            memory = self._memory_of_strings(value)
        else:
            memory = self.memory_of_array(value)
        if memory.readonly and not self.const:
            if is_producers_copy(memory.owner):
                raise TypeError(f"{COPIED}, so what C writes through {self} would be lost")
            raise TypeError(
                f"the data is read-only and {self} is not const; pass a writable buffer such as a "
                "bytearray, or declare the parameter const"
            )
        if memory.size is not None and layout:
            if memory.address % (ctypes.alignment(layout) or 1):
                if memory.size:
                    raise ValueError(f"the data is not aligned for {self.target_name}")
                memory.address = ctypes.addressof(_NOTHING)
            if self.length and (count := memory.size // (self.element_size or 1)) < self.length:
                raise ValueError(f"expected at least {self.length} elements, not {count}")
        return memory

    def _memory_of_strings(self, values: Sequence[Any]) -> Memory:
        """A list for `char **`. C gets copies of the items that it may not write to."""
        assert isinstance(self.target, Pointer)
        reader = Pointer(self.target.target, const=True)
        addresses, owners = (ctypes.c_void_p * (len(values) + 1))(), []
        for index, value in enumerate(values):
            try:
                memory = reader.memory_of(value)
            except ARGUMENT_ERRORS as error:
                raise in_context(error, f"item {index}") from None
            if memory.readonly and memory.size is not None and not self.target.const:
                memory = reader.private_copy(memory)
            addresses[index] = memory.address
            owners.append(memory.owner)
        return Memory(ctypes.addressof(addresses), ctypes.sizeof(addresses), (addresses, owners))

    def private_copy(self, text: Memory) -> Memory:
        """One that C may write to, and that ends in a NUL."""
        content = ctypes.string_at(text.address, -1 if text.size is None else text.size)
        copy = ctypes.create_string_buffer(content, len(content) + self.element_size)
        return Memory(ctypes.addressof(copy), len(content), copy)

    def memory_of_array(self, value: Any) -> Memory:
        if self._is_typed_record and self.target.ctype is None:
            raise TypeError(f"expected {self}, not {type(value).__name__}")
        if self.target.name == "FILE":
            raise TypeError(f"expected a FILE * from fopen, not {type(value).__name__}")
        try:
            view = memoryview(value)
        except (TypeError, ValueError, BufferError):
            view = None
        accepts = self.target.accepts_buffer
        if view is not None and accepts(view.format.lstrip("@=<"), view.itemsize):
            is_compact, owner = view.contiguous, value if type(value) is bytes else view
            memory = Memory(address_of(view), view.nbytes, owner, view.readonly)
        elif (tensor := as_tensor(value)) is None:
            raise TypeError(f"expected a buffer, an address or None, not {type(value).__name__}")
        elif not self.target.accepts_dtype(tensor.dtype):
            raise TypeError(f"expected elements of type {self.target_name}, not {tensor.dtype}")
        else:
            is_compact = is_contiguous(tensor)
            memory = Memory(tensor.data_ptr, tensor.nbytes, tensor, tensor.readonly)
        if not is_compact:
            raise ValueError(
                "the array is not contiguous; numpy.ascontiguousarray() makes a copy that is, "
                "or numpy.asfortranarray() if C expects columns"
            )
        return memory

    def require_pointer(self, value: Any) -> None:
        """Refuse a ctypes pointer to another type."""
        pointee = pointee_class(type(value))
        if pointee and not self._may_point_to(element_of(pointee)):
            if self.typed:
                raise TypeError(
                    f"expected {self}, not {_spelling_of(type(value))}; if that is meant, convert "
                    f"it with ctypes.cast(pointer, mod.type({str(self)!r}))"
                )
            raise TypeError(f"expected a pointer to {self.target_name}, not {type(value).__name__}")

    def _memory_of_ctypes(self, value: Any) -> Memory:
        if letter_of(type(value)) == "O":
            raise TypeError("a py_object is ambiguous; pass ctypes.byref() of it, or id(object)")
        if isinstance(value, REFERENCE):
            address, value = ctypes.cast(value, ctypes.c_void_p).value or 0, value._obj
        elif self._is_own_value(type(value)):
            self.require_pointer(value)
            address = ctypes.c_void_p.from_buffer(value).value or 0
            return Memory(address, None, value, readonly=isinstance(value._objects, bytes))
        else:
            address = ctypes.addressof(value)
        element = element_of(type(value))
        if not ((has_c_type(element) or self.target is VOID) and self._may_point_to(element)):
            if self.typed and _depth_of(element):
                self.require_pointer(ctypes.pointer(element()))
            raise TypeError(f"expected elements of type {self.target_name}, not {element.__name__}")
        memory = Memory(address, ctypes.addressof(value) + ctypes.sizeof(value) - address, value)
        memory.room = _room_at(address, value)
        return memory

    def _is_own_value(self, given: Any) -> bool:
        """As in ctypes, a pointer that is given for a pointer to it is passed by reference."""
        if not (pointee_class(given) or letter_of(given) == "P"):
            return False
        if not has_c_type(given):  # such as a pointer to a py_object
            return self.target is VOID or issubclass(given, FUNCTION_POINTER)
        return _depth_of(given) >= self.depth or not self.target.accepts_ctypes(given)


def is_marker(address: int) -> bool:
    """Whether it is a small number, which means the same in any process and is never followed."""
    return not _FIRST_PAGE <= address <= MAX_ADDRESS - _FIRST_PAGE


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
        tensor = None if isinstance(value, CTYPES_DATA) else as_tensor(value)
        can_say_so = self.is_versioned if self.is_managed else self.const
        if tensor and tensor.readonly and not can_say_so:
            raise TypeError(f"the array is read-only, which {self} cannot express")
        return tensor

    def annotation(self, result: bool = False, name_of: Naming | None = None) -> str:
        return super().annotation(result, name_of) if result else "typing.Any"

    def address_for(self, value: Any, call: Arguments) -> int:
        if (tensor := self.tensor_of(value)) is None:
            return super().address_for(value, call)
        call.kept.append(Memory(tensor.data_ptr, None, tensor))
        if self.is_managed:
            call.add_loan(tensor, self.is_versioned)
        return dltensor_of(tensor)


def _depth_of(ctype: Any) -> int:
    if pointee := pointee_class(ctype):
        return 1 + _depth_of(element_of(pointee))
    return 1 if letter_of(ctype) == "P" else 0


def _spelling_of(ctype: Any) -> str:
    if pointee := pointee_class(ctype):
        return f"{_spelling_of(pointee)} *".replace("* *", "**")
    return "void *" if letter_of(ctype) == "P" else str(ctype.__name__)


def _room_at(address: int, value: Any) -> int | None:
    """The bytes from `address` in a ctypes object to the end of the array that it is part of.

    None for one element that was laid over other memory, since that may go on.
    """
    while isinstance(value._b_base_, ctypes.Array):
        value = value._b_base_
    is_member = isinstance(value._b_base_, RECORDS)
    if value._b_needsfree_ or is_member or isinstance(value, ctypes.Array):
        return ctypes.addressof(value) + ctypes.sizeof(value) - address
    return None
