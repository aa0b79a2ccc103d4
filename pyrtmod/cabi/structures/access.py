"""Reading and writing one number or pointer, at an offset in a ctypes object."""

from __future__ import annotations

import copy
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

from pyrtmod.cabi.callbacks import callback_for
from pyrtmod.cabi.structures.layout import size_of
from pyrtmod.cabi.structures.ownership import Kept, Ledger, depend_on, is_read_only
from pyrtmod.cabi.types import (
    VOID,
    Bool,
    Complex,
    CType,
    FunctionPointer,
    Integer,
    Pointer,
    Signature,
    TensorPointer,
    Unsupported,
    WideChar,
)
from pyrtmod.cabi.types.numbers import CString
from pyrtmod.dso.library import Lease
from pyrtmod.errors import ARGUMENT_ERRORS, in_context
from pyrtmod.resources.handles import Handle


class Access:
    """One class for each kind of type. `storage` stands for the type in `_fields_`."""

    pointer_offsets: Sequence[int] = ()

    def __init__(self, type: CType) -> None:
        self.type = type
        self.size = size_of(type)
        self.storage: Any = type.ctype

    def get(self, holder: Any, offset: int) -> Any:
        raise NotImplementedError

    def set(self, holder: Any, offset: int, value: Any) -> None:
        raise NotImplementedError

    def shown(self, holder: Any, offset: int) -> str:
        """For a repr, so it follows no pointer."""
        return repr(self.get(holder, offset))

    def assign(self, holder: Any, offset: int, value: Any, label: str) -> None:
        """`set`, with errors that say what was being set."""
        if is_read_only(holder):
            raise TypeError(f"{label}: the variable is const")
        try:
            self.set(holder, offset, value)
        except ARGUMENT_ERRORS as error:
            raise in_context(error, label) from None


class NumberAccess(Access):
    def get(self, holder: Any, offset: int) -> Any:
        return self.type.from_c(self.storage.from_address(ctypes.addressof(holder) + offset).value)

    def set(self, holder: Any, offset: int, value: Any) -> None:
        self.storage.from_address(ctypes.addressof(holder) + offset).value = self.type.check(value)


class ComplexAccess(Access):
    type: Complex

    def get(self, holder: Any, offset: int) -> complex:
        return complex(*self._parts(holder, offset))

    def set(self, holder: Any, offset: int, value: Any) -> None:
        number = self.type.check(value)
        self._parts(holder, offset)[:] = number.real, number.imag

    def _parts(self, holder: Any, offset: int) -> Any:
        return (self.type.part.ctype * 2).from_address(ctypes.addressof(holder) + offset)


class UnsupportedAccess(Access):
    type: Unsupported

    def __init__(self, type: Unsupported) -> None:
        super().__init__(type)
        self.storage = ctypes.c_ubyte * self.size

    def get(self, holder: Any, offset: int) -> Any:
        raise TypeError(self.type.reason)

    def set(self, holder: Any, offset: int, value: Any) -> None:
        raise TypeError(self.type.reason)

    def shown(self, holder: Any, offset: int) -> str:
        return f"<{self.type}>"


class BitFieldAccess(Access):
    """`bits` bits, from bit `shift` of a byte on. Every supported processor is little-endian."""

    type: Integer

    def __init__(self, type: Integer, shift: int, bits: int) -> None:
        super().__init__(type)
        self.size = (shift + bits + 7) // 8
        self._shift, self._bits, self._mask = shift, bits, (1 << bits) - 1
        self._bytes = ctypes.c_char * self.size
        is_signed = type.ctype(-1).value < 0
        self._low = -(1 << bits - 1) if is_signed else 0
        self._high = self._low + self._mask

    def get(self, holder: Any, offset: int) -> int:
        memory = self._bytes.from_address(ctypes.addressof(holder) + offset)
        number = int.from_bytes(memory.raw, "little") >> self._shift & self._mask
        if isinstance(self.type, Bool):
            return bool(number)
        return number - (1 << self._bits) if number > self._high else number

    def set(self, holder: Any, offset: int, value: Any) -> None:
        number = self.type.check(value)
        if not self._low <= number <= self._high:
            raise OverflowError(
                f"{number} is out of range for {self.type}:{self._bits} "
                f"({self._low} to {self._high})"
            )
        memory = self._bytes.from_address(ctypes.addressof(holder) + offset)
        others = int.from_bytes(memory.raw, "little") & ~(self._mask << self._shift)
        memory.raw = (others | (number & self._mask) << self._shift).to_bytes(self.size, "little")


class PointerAccess(Access):
    type: Pointer
    pointer_offsets = (0,)

    def __init__(self, type: Pointer, lease: Lease | None = None) -> None:
        super().__init__(type)
        self.lease = lease

    def get(self, holder: Any, offset: int) -> Any:
        value = self.type.from_address(_word(holder, offset).value, self.lease)
        pointer = value.pointer if isinstance(value, CString) else value
        if isinstance(pointer, ctypes._Pointer):
            depend_on(pointer, self.kept_for(holder, offset))
        return value

    def set(self, holder: Any, offset: int, value: Any) -> None:
        word = _word(holder, offset)
        address, kept = self.convert(value)
        ledger, location = Ledger(holder), ctypes.addressof(word)
        before = ledger.get(location)
        if before and not (kept and kept.size):  # as in `stream.next += 4`, up to the very end
            if before.covers(address) or (kept is None and before.covers(address - 1)):
                kept = before
        word.value = address
        ledger.put(location, kept)

    def shown(self, holder: Any, offset: int) -> str:
        address = _word(holder, offset).value
        return hex(address) if address else "None"

    def kept_for(self, holder: Any, offset: int) -> Kept | None:
        return Ledger(holder).get(ctypes.addressof(holder) + offset)

    def convert(self, value: Any) -> tuple[int, Kept | None]:
        if isinstance(value, Handle) or isinstance(self.type, (FunctionPointer, TensorPointer)):
            return self._convert_as_argument(value)
        memory = self._lenient_type.memory_of(value)
        address, size, owner = memory.address, memory.size, memory.owner
        if memory.readonly and not self.type.const:
            content = ctypes.string_at(address, -1 if size is None else size)
            owner = ctypes.create_string_buffer(content, len(content) + self.type.element_size)
            address, size = ctypes.addressof(owner), len(content)
        return address, None if owner is None else Kept(owner, address, size or 0)

    @functools.cached_property
    def _lenient_type(self) -> Pointer:
        """Headers leave const off the bytes that they only read, as zlib's next_in does.

        So read-only bytes and text are taken, and C gets a private copy that it may write to.
        """
        target = self.type.target
        if self.type.const or not (
            target.is_byte or target is VOID or isinstance(target, WideChar)
        ):
            return self.type
        lenient = copy.copy(self.type)
        lenient.const = True
        return lenient

    def _convert_as_argument(self, value: Any) -> tuple[int, Kept | None]:
        call: Any = _Assignment(self.lease)
        address = self.type.to_c(value, call).value or 0
        if value is None or isinstance(value, int):
            return address, None
        return address, _KeptArgument(value, call.kept, address)


class FunctionPointerAccess(PointerAccess):
    type: FunctionPointer

    def get(self, holder: Any, offset: int) -> Any:
        address, kept = _word(holder, offset).value, self.kept_for(holder, offset)
        if isinstance(kept, _KeptArgument) and kept.address == address and callable(kept.value):
            return kept.value
        return super().get(holder, offset)


class _KeptArgument(Kept):
    def __init__(self, value: Any, owner: object, address: int) -> None:
        super().__init__(owner, address)
        self.value = value


class _Assignment:
    """Stands in for the arguments of a call while a type converts a value."""

    def __init__(self, lease: Lease | None) -> None:
        self.claim: Any = _CallbackKeeper(lease)
        self.kept: list[object] = [self.claim.kept]
        self.exposes_addresses = False

    def add_memory(self, memory: object) -> None:
        self.kept.append(memory)

    def add_handle(self, handle: Handle) -> None:
        self.kept.append(handle)

    def add_callback(self, signature: Signature, function: Callable[..., Any]) -> int:
        return callback_for(signature, function, self.claim).address

    def add_loan(self, tensor: object, versioned: bool) -> None:
        raise TypeError("a managed tensor can only be lent to a call; store its address instead")


class _CallbackKeeper:
    """Stands in for a library's claim, so that a callback lives with its field instead."""

    def __init__(self, lease: Lease | None) -> None:
        self.kept: dict[object, object] = {}
        self._lease = lease

    @property
    def image(self) -> _CallbackKeeper:
        return self

    def keep_callback(self, key: object, callback: object) -> object:
        if self._lease is not None:  # from now on, its calls raise what a callback does
            self._lease.acquire().image.calls_back = True
        return self.kept.setdefault(key, callback)


def _word(holder: Any, offset: int) -> ctypes.c_void_p:
    return ctypes.c_void_p.from_address(ctypes.addressof(holder) + offset)
