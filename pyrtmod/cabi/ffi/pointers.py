"""Converting pointers to data: what one takes from Python, and what Python gets for one."""

from __future__ import annotations

import ctypes
import functools
import os

from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.dtypes import plain_scalar
from pyrtmod.arrays.tensor import COPIED, as_tensor, dltensor_of, is_producers_copy, misplaced
from pyrtmod.cabi.ffi.conversion import Conversion, Shortcut
from pyrtmod.cabi.ffi.ctypes_types import BY_REFERENCE, CTYPES_DATA, FUNCTION_POINTER, POINTERS, address_in
from pyrtmod.cabi.ffi.keep_alive import Kept, Ledger
from pyrtmod.cabi.ffi.lists import memory_of_list, takes_lists
from pyrtmod.cabi.ffi.memory import (
    Memory,
    has_nul,
    is_passed_as_it_is,
    memory_of_buffer,
    memory_of_ctypes,
    require_pointer,
    terminated_copy,
)
from pyrtmod.cabi.ffi.pointer_objects import MAX_ADDRESS, is_marker, pointer_at, pointer_class
from pyrtmod.cabi.ffi.targets import accepts_buffer, accepts_dtype, takes_any_memory
from pyrtmod.cabi.ffi.text import CString, RawText, RawWideText, c_string_for, text_at, utf8_address
from pyrtmod.cabi.types.base import VOID
from pyrtmod.cabi.types.pointers import Pointer, innermost
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import WideChar
from pyrtmod.function import Function
from pyrtmod.resources.handle import Handle, RemoteOwner, local_address, owner_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pyrtmod.cabi.ffi.conversion import ConversionOf
    from pyrtmod.dso.library import LibraryHandle

_NOTHING = (ctypes.c_longdouble * 1)()  # where empty arrays lie, if their own place is misaligned
_LONGEST_REMEMBERED = 1000
_as_pointer = ctypes.c_void_p.from_param


class PointerConversion(Conversion):
    """A pointer to characters is read as its text, unless this is the variant `as_pointer`."""

    type: Pointer

    def __init__(self, type: Pointer, conversion_of: ConversionOf) -> None:
        super().__init__(type, conversion_of)
        self.target: Conversion = conversion_of(type.target)
        self.gives_text = type.is_text
        self._is_wide = isinstance(type.target, WideChar)
        self._takes_any_memory = takes_any_memory(type.target)
        self._classes: dict[object, Any] = {}  # by that of the target, which changes if define() completes it

    # Its classes and variants

    @property
    def pointer_class(self) -> Any:
        """That of a pointer object. None where Python holds a bare address, as for `void *`."""
        if (element := self.target.element_class) is None:
            return None
        return self._classes.get(element) or self._classes.setdefault(element, pointer_class(self.type, self.target))

    @property
    def cls(self) -> Any:
        if self.type.is_text:  # which has its text as `value`, once C has filled it
            return ctypes.c_wchar_p if self._is_wide else ctypes.c_char_p
        return self.pointer_class or ctypes.c_void_p

    @property
    def storage(self) -> Any:
        return ctypes.c_void_p

    @property
    def as_pointer(self) -> PointerConversion:
        """For characters that may be binary data."""
        if self.gives_text and "as pointer" not in self.derived:
            self.derived["as pointer"] = self.variant(gives_text=False)
        variant: PointerConversion = self.derived.get("as pointer", self)
        return variant

    @property
    def as_const(self) -> PointerConversion:
        variant: PointerConversion = self.conversion_of(Pointer(self.type.target, const=True))
        return variant

    @functools.cached_property
    def element(self) -> Conversion:
        """That of the target, or of what an array there is made of."""
        element: Conversion = self.conversion_of(innermost(self.type.target))
        return element

    @property
    def element_size(self) -> int:
        """1 where there is none, so that lengths count bytes."""
        return self.element.type.size if self._has_elements else 1

    @property
    def _has_elements(self) -> bool:
        return not self._takes_any_memory and self.element.type.has_size

    # From C

    @property
    def raw_class(self) -> Any:
        if self.gives_text:
            return RawWideText if self._is_wide else RawText
        return self.pointer_class or ctypes.c_void_p

    @property
    def reading(self) -> str | None:  # type: ignore[override]
        return None if self.gives_text else "({raw} or None)"

    def from_c(self, raw: Any, library_handle: LibraryHandle | None = None) -> Any:
        return text_at(raw, self.type.const) if self.gives_text else raw or None

    def from_address(self, address: int, source: object = None) -> Any:
        """What a result with this address gives. A pointer object keeps the `source` of the memory alive."""
        if not address or (cls := self.raw_class) is ctypes.c_void_p:
            return address or None
        return self.from_c(pointer_at(cls, address, source))

    # To C

    def check(self, value: Any) -> int:
        """The address, for a place that keeps nothing alive, such as a callback's result."""
        memory = self.memory_of(value)
        if memory.size is not None:
            raise TypeError("return an address, since nothing would keep this object alive")
        return memory.address

    def to_c(self, value: Any) -> Any:
        return ctypes.c_void_p(self.check(value))

    def memory_of(self, value: Any) -> Memory:
        """What `value` points to. No buffer is copied."""
        if value is None:
            return Memory(0)
        if isinstance(value, Handle):
            return self._memory_of_handle(value)
        if value is not (scalar := plain_scalar(value)):
            if self._has_elements and not isinstance(scalar, (str, bytes)):
                raise TypeError(f"expected an array, not a NumPy {type(value).__name__} scalar")
            value = scalar
        if isinstance(value, int) and not isinstance(value, bool):
            return self._memory_at(value)
        if isinstance(value, CString) and value.stands_for_address():
            require_pointer(self.type, value._as_parameter_)
            return Memory(address_in(value._as_parameter_), None, value)
        if isinstance(value, Function) and hasattr(value, "_as_parameter_"):
            return Memory(address_in(value._as_parameter_), None, value)
        memory = self._memory_of_object(value)
        if memory.readonly and not self.type.const:
            if is_producers_copy(memory.owner):
                raise TypeError(f"{COPIED}, so what C writes through {self.type} would be lost")
            raise TypeError(
                f"the data is read-only and {self.type} is not const; pass a writable buffer such as a "
                "bytearray, or declare the parameter const"
            )
        element = self.element.type
        is_laid_out = memory.size is not None and self._has_elements
        if is_laid_out and memory.address % min(element.alignment, ctypes.alignment(_NOTHING)):
            if memory.size:
                raise ValueError(f"the data is not aligned for {element.spelled(self.type.const)}")
            memory.address = ctypes.addressof(_NOTHING)
        return memory

    def _memory_at(self, address: int) -> Memory:
        if not 0 <= address <= MAX_ADDRESS:
            raise OverflowError(
                f"{address} is not an address; for a marker such as (void *)-1, pass ctypes.c_void_p(-1)"
            )
        # Pointers to what has no size may carry small numbers.
        if 0 < address < MAX_ADDRESS // 2 and is_marker(address) and self._has_elements:
            raise ValueError(f"{address} is not an address; pass a buffer that holds the value")
        return Memory(address)

    def _memory_of_handle(self, handle: Handle) -> Memory:
        value = handle.value
        if isinstance(value, Function) and not isinstance(owner_of(handle), RemoteOwner):
            memory = self.memory_of(value)
        else:
            if isinstance(value, POINTERS):
                require_pointer(self.type, value)
            memory = Memory(local_address(handle), None, handle)
        memory.handle, memory.room = handle, handle.__resource__.size
        return memory

    def _memory_of_object(self, value: Any) -> Memory:
        target = self.type.target
        if isinstance(value, (CTYPES_DATA, BY_REFERENCE)):
            memory = memory_of_ctypes(self.type, value)
            if isinstance(value, FUNCTION_POINTER):
                memory.callback = getattr(value, "entry_point", None)
            return memory
        if isinstance(value, (str, os.PathLike)):
            if not (self.type.is_text or target.is_byte):
                hint = "; encode it to bytes" if target is VOID else ""
                raise TypeError(f"expected a buffer, an address or None, not {type(value).__name__}{hint}")
            address, size = c_string_for(value, self._is_wide)
            memory = Memory(address, size - target.size, value, readonly=True)
            memory.is_terminated = True
            return memory
        if isinstance(value, (list, tuple, dict)):
            return self._memory_of_items(value)
        return memory_of_buffer(self.type, value, self.element.cls)

    def _memory_of_items(self, value: Any) -> Memory:
        kind, is_record = type(value).__name__, isinstance(self.type.target, Record)
        if not takes_lists(self.type) or (isinstance(value, dict) and not is_record):
            is_written = takes_lists(self.as_const.type) and not isinstance(value, dict)
            reason = f", since what C writes through {self.type} would be lost" if is_written else ""
            raise TypeError(f"expected a buffer, an address or None, not {kind}{reason}")
        # The fields of one structure, and not a list of structures.
        if is_record and (isinstance(value, dict) or not all(map(_may_be_record, value))):
            return memory_of_ctypes(self.type, self.target.check(value))
        return memory_of_list(self.type, self.target, value)

    def shortcut(self, value: Any) -> Shortcut | None:
        if shortcut := self._direct_shortcut(value):
            return shortcut
        if callable(value) or self._plain_memory(value) is None:
            return None
        condition, argument = "(memory{position} := {find}({value}))", "{convert}(memory{position}.address)"
        size = f"({MAX_ADDRESS} if memory{{position}}.room is None else memory{{position}}.room)"
        return Shortcut(condition, argument, size=size, may_raise=True, find=self._plain_memory, convert=_as_pointer)

    def _plain_memory(self, value: Any) -> Memory | None:
        """None if a call has more to do about it than to pass its address."""
        memory = self.memory_of(value)
        return None if self._is_open_ended(memory) or memory.handle or memory.loan or not memory.address else memory

    def _is_open_ended(self, memory: Memory) -> bool:
        """Whether C, taking it for a string, would read past its end."""
        return self.type.is_text and self.type.const and not has_nul(memory, self.element_size)

    def _direct_shortcut(self, value: Any) -> Shortcut | None:
        if value is None:
            return Shortcut(may_be_null=True)
        if type(value) is int:
            low = 4096 if self._has_elements else 0
            condition = f"{low} <= {{value}} <= {MAX_ADDRESS}"
            return Shortcut(condition, "{convert}({value})", may_be_null=True, convert=_as_pointer)
        if isinstance(value, (CTYPES_DATA, BY_REFERENCE)):
            return self._shortcut_for_ctypes(value)
        if self._is_wide:
            return None
        if type(value) is bytes:
            return Shortcut(size="len({value})") if self.element_size == 1 else None
        if type(value) is str:
            return _shortcut_for_str()
        return self._shortcut_for_buffer(value)

    def _shortcut_for_ctypes(self, value: Any) -> Shortcut | None:
        is_string = self.type.is_text and self.type.const  # whether one ends depends on what it holds
        if isinstance(value, BY_REFERENCE):  # it may have an offset, so all that is known is that it points
            return None if is_string else Shortcut("type({value}._obj) is {cls}", size="0", cls=type(value._obj))
        if is_passed_as_it_is(self.type, value):
            may_be_read_only = not self.type.const and isinstance(value, (ctypes.c_char_p, ctypes.c_void_p))
            condition = "type({value}._objects) is not bytes" if may_be_read_only else ""
            return None if isinstance(value, FUNCTION_POINTER) else Shortcut(condition, may_be_null=True)
        size, is_array = ctypes.sizeof(type(value)), isinstance(value, ctypes.Array)
        if is_string:
            is_of_chars = is_array and size and value._type_ is ctypes.c_char
            return Shortcut("{value}[-1] == {nul}", size=str(size), nul=b"\0") if is_of_chars else None
        return Shortcut("", "{value}" if is_array else "{byref}({value})", size=str(size), byref=ctypes.byref)

    def _shortcut_for_buffer(self, value: Any) -> Shortcut | None:
        """`from_buffer` refuses what is read-only, empty, or not in C's order."""
        helpers: dict[str, Any] = {"may_raise": True, "byref": ctypes.byref, "first_byte": ctypes.c_char.from_buffer}
        if type(value) is bytearray:
            return Shortcut("", "{byref}({first_byte}({value}))", size="len({value})", **helpers)
        if (
            (self.type.is_text and self.type.const)
            or isinstance(value, (bytes, str))
            or value is not plain_scalar(value)
        ):
            return None
        try:
            view = memoryview(value)
        except (TypeError, ValueError, BufferError):
            return None
        if view.readonly or not self._accepts(view):
            return None
        condition = "(view := memoryview({value})).format == {format} and not view.readonly"
        argument = "{byref}({first_byte}(view))"
        return Shortcut(condition, argument, size="view.nbytes", format=view.format, **helpers)

    def _accepts(self, view: memoryview) -> bool:
        if accepts_buffer(self.type.target, view, self.element.cls):
            return True
        try:
            tensor = as_tensor(view)
        except (TypeError, ValueError):
            return False
        return tensor is not None and accepts_dtype(self.type.target, tensor.dtype)

    # In memory

    @property
    def pointer_offsets(self) -> Sequence[int]:
        return (0,)

    def placed(self, library_handle: LibraryHandle | None, is_field: bool, is_swapped: bool = False) -> Conversion:
        return self.as_pointer if is_field else self

    def load(self, holder: Any, offset: int) -> Any:
        location = ctypes.addressof(holder) + offset
        address = ctypes.c_size_t.from_address(location).value
        if not address or self.raw_class is ctypes.c_void_p:
            return address or None
        return self.from_address(address, Ledger(holder).get(location))

    def store(self, holder: Any, offset: int, value: Any) -> None:
        """It takes what an argument would, and keeps that alive."""
        address, kept = self.kept_for(value)
        ledger, location = Ledger(holder), ctypes.addressof(holder) + offset
        before = ledger.get(location)
        if before and not (kept and kept.size):  # as in `stream.next += 4`, up to the very end
            if before.covers(address) or (kept is None and before.covers(address - 1)):
                kept = before
        ctypes.c_size_t.from_address(location).value = address
        ledger.put(location, kept)

    def kept_for(self, value: Any) -> tuple[int, Kept | None]:
        """The address to store, and what must then stay alive."""
        # Headers leave const off the bytes that they only read, as zlib's next_in does.
        target = self.type.target
        is_lenient = (target.is_byte or self.type.is_text or target is VOID) and not isinstance(value, (list, tuple))
        memory = (self.as_const if is_lenient else self).memory_of(value)
        if memory.readonly and _is_immutable(memory.owner) and (not self.type.const or self._is_open_ended(memory)):
            copy = terminated_copy(memory, self.element_size)  # C may write to this one, and it ends
            memory = Memory(ctypes.addressof(copy), len(copy) - self.element_size, copy)
        if memory.loan:
            raise TypeError("a managed tensor can only be lent to a call; store its address instead")
        return memory.address, None if memory.owner is None else Kept(memory.owner, memory.address, memory.size or 0)

    def shown(self, holder: Any, offset: int) -> str:
        address = ctypes.c_size_t.from_address(ctypes.addressof(holder) + offset).value
        return hex(address) if address else "None"


def _may_be_record(item: object) -> bool:
    return isinstance(item, (tuple, list, dict, ctypes.Structure, ctypes.Union))


def _is_immutable(owner: Any) -> bool:
    """Whether a copy of it stays true. A read-only view may be of an array that changes."""
    while isinstance(owner, memoryview) or getattr(owner, "base", None) is not None:
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return isinstance(owner, (bytes, str, os.PathLike, ctypes.c_char_p, ctypes.c_void_p))


def _shortcut_for_str() -> Shortcut:
    """A str keeps its own UTF-8. Asking where costs as much as a call, so the answer for the latest is kept."""
    latest: list[tuple[str | None, object]] = [(None, None)]

    def argument_for(text: str) -> object:
        if "\0" in text:
            raise ValueError
        argument = _as_pointer(utf8_address(text))
        if len(text) <= _LONGEST_REMEMBERED:
            latest[0] = text, argument
        return argument

    argument = "(known[1] if (known := {latest}[0])[0] is {value} else {convert}({value}))"
    return Shortcut("", argument, size="len({value})", may_raise=True, latest=latest, convert=argument_for)


class TensorPointerConversion(PointerConversion):
    """A pointer to one of DLPack's structs, which is made for any array."""

    @property
    def is_managed(self) -> bool:
        """Whether C takes a reference of its own, which it gives back through the deleter."""
        return self.type.target.name.split()[-1] != "DLTensor"

    @property
    def is_versioned(self) -> bool:
        return self.type.target.name.endswith("Versioned")

    def tensor_of(self, value: Any) -> Any:
        tensor = None if isinstance(value, CTYPES_DATA) else as_tensor(value)
        can_say_so = self.is_versioned if self.is_managed else self.type.const
        if tensor is not None and tensor.readonly and not can_say_so:
            raise TypeError(f"the array is read-only, which {self.type} cannot express")
        return tensor

    def memory_of(self, value: Any) -> Memory:
        if (tensor := self.tensor_of(value)) is None:
            return super().memory_of(value)
        if tensor.driver is not HOST:
            raise misplaced(tensor, HOST)
        memory = Memory(dltensor_of(tensor), None, tensor)
        if self.is_managed:
            memory.loan = tensor, self.is_versioned
        return memory

    def shortcut(self, value: Any) -> Shortcut | None:
        return self._direct_shortcut(value) if self.tensor_of(value) is None else None
