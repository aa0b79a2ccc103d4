"""Converting pointers to functions: C gets a Python callable as a callback, and Python a C function as a callable."""

from __future__ import annotations

import ctypes
import functools

from pyrtmod.cabi.ffi.callbacks import Hold, entry_point_for
from pyrtmod.cabi.ffi.calls import make_function
from pyrtmod.cabi.ffi.conversion import Conversion, Shortcut
from pyrtmod.cabi.ffi.ctypes_types import FUNCTION_POINTER, POINTERS, address_in, type_of_class
from pyrtmod.cabi.ffi.function import NativeFunction
from pyrtmod.cabi.ffi.keep_alive import Kept, Ledger
from pyrtmod.cabi.ffi.memory import Memory
from pyrtmod.cabi.ffi.pointer_objects import MAX_ADDRESS, is_marker
from pyrtmod.cabi.ffi.pointers import PointerConversion
from pyrtmod.cabi.ffi.prototypes import Prototype
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.functions import Parameter, Signature
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Float
from pyrtmod.process.call_state import callbacks
from pyrtmod.resources.handle import Handle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.cabi.ffi.signatures import SignatureConversion
    from pyrtmod.dso.library import LibraryHandle

_TAKES_NOTHING = Signature(Parameter(VOID), [])
_MOST_REMEMBERED = 64


class FunctionPointerConversion(PointerConversion):
    target: SignatureConversion
    library_handle: LibraryHandle | None = None  # whose field or variable it is

    @property
    def pointer_class(self) -> Any:
        return None

    @property
    def reading(self) -> None:  # type: ignore[override]
        return None

    @functools.cached_property
    def cls(self) -> Any:
        """A ctypes function class. Called with a Python callable, it makes a callback of this type."""
        if self.target.why_not_a_callback():
            return ctypes.c_void_p
        plain = self.target.callback_class
        members = {name: getattr(plain, name) for name in ("_restype_", "_argtypes_", "_flags_")}
        return type(self.type.name, (TypedFunction, plain), {**members, "__c_type__": self.type, "conversion": self})

    # From C

    def from_c(self, raw: Any, library_handle: LibraryHandle | None = None) -> Any:
        return self.function_at(raw, library_handle) if raw else None

    def from_address(self, address: int, source: object = None) -> Any:
        return self.from_c(address, self.library_handle)

    def function_at(self, address: int, library_handle: LibraryHandle | None) -> NativeFunction:
        """One that cannot be called can still be passed on, so only calling it is refused."""
        name, signature = f"function_at_{address:#x}", self.target.type
        reason = "it is not an address" if is_marker(address) else self.target.why_not_callable()
        if not reason:
            return make_function(library_handle, Prototype(name, signature, self.conversion_of), address)

        def refuse(*arguments: object) -> None:
            raise TypeError(f"{name} cannot be called: {reason}")

        prototype = Prototype(name, _TAKES_NOTHING, self.conversion_of, signature.name)
        return NativeFunction(name, refuse, None, prototype).at(address, signature, None)

    # To C

    def check(self, value: Any) -> int:
        """As a callback's result. Nothing says how long C will use a callback that it gets that way."""
        memory = self.memory_of(value)
        if isinstance(memory.owner, (Hold, FUNCTION_POINTER)):
            self.derived[id(memory.owner)] = memory.owner
        return memory.address

    def memory_of(self, value: Any) -> Memory:
        if isinstance(value, (NativeFunction, FUNCTION_POINTER)):
            self._require_callable_as(value)
            if _is_plain_callback(value):
                callbacks.note_unseen()
        elif callable(value):
            entry_point, hold = entry_point_for(self.target, value)
            memory = Memory(entry_point.address, None, hold)
            memory.callback = entry_point
            return memory
        elif type(value) is int and value < 0 and is_marker(-value):
            value &= MAX_ADDRESS
        elif not (value is None or isinstance(value, (Handle, *POINTERS)) or hasattr(value, "__index__")):
            raise TypeError(f"expected a callable, an address or None, not {type(value).__name__}")
        return super().memory_of(value)

    def _require_callable_as(self, function: Any) -> None:
        """C casts any function to `void (*)(void)`, and back before it calls it."""
        expected = self.target.type
        if not expected.parameters and expected.result.type is VOID:
            return
        if isinstance(function, NativeFunction):
            is_alike = is_marker(function.address) or _are_alike(expected, given := function.signature)
        else:
            pointer: Any = type_of_class(type(function))
            given = pointer.target  # a ctypes function need not say what it takes
            is_alike = len(given.parameters) in (0, len(expected.parameters))
        if not is_alike:
            raise TypeError(
                f"expected {self.type}, not {Pointer(given)}; "
                f"if that is meant, convert it with mod.cast({str(self.type)!r}, function)"
            )

    def shortcut(self, value: Any) -> Shortcut | None:
        if isinstance(value, NativeFunction) and is_marker(value.address):
            argument = ctypes.c_void_p(value.address)
            return Shortcut("{value}.address == {address}", "{marker}", address=value.address, marker=argument)
        return super().shortcut(value) if value is None or type(value) is int else None

    # In memory

    def placed(self, library_handle: LibraryHandle | None, is_field: bool, is_swapped: bool = False) -> Conversion:
        placed: Conversion = self.variant(library_handle=library_handle, _functions={})
        return placed

    _functions: dict[int, NativeFunction] | None = None  # those read from this place, with their fast paths

    def load(self, holder: Any, offset: int) -> Any:
        location = ctypes.addressof(holder) + offset
        if not (address := ctypes.c_size_t.from_address(location).value):
            return None
        kept = Ledger(holder).get(location)
        if kept and kept.function is not None and kept.address == address:
            return kept.function
        known = {} if self._functions is None or len(self._functions) > _MOST_REMEMBERED else self._functions
        return known.get(address) or known.setdefault(address, self.from_address(address))

    def kept_for(self, value: Any) -> tuple[int, Kept | None]:
        memory = self.memory_of(value)
        if value is None or isinstance(value, int):
            return memory.address, None
        return memory.address, Kept((value, memory.owner), memory.address, 0, value if callable(value) else None)


class TypedFunction:
    """Mixed into a ctypes function class. An instance that was made of a callable is that one's callback."""

    conversion: FunctionPointerConversion
    entry_point: Any = None

    def __new__(cls, *arguments: Any) -> Any:
        make: Any = super().__new__
        if len(arguments) != 1 or not callable(arguments[0]):
            return make(cls, *arguments)
        memory = cls.conversion.memory_of(arguments[0])
        function = make(cls, memory.address)
        vars(function).update(entry_point=memory.callback, hold=memory.owner)
        return function

    def __call__(self, *arguments: Any) -> Any:
        if not self:
            raise ValueError("the function pointer is NULL")
        return self.conversion.function_at(address_in(self), None)(*arguments)

    def __int__(self) -> int:
        return address_in(self)


def _is_plain_callback(function: Any) -> bool:
    """Whether ctypes alone has made it of a Python function, and so keeps a thunk for it."""
    kept = function._objects if isinstance(function, FUNCTION_POINTER) else None
    return isinstance(kept, dict) and any(type(each).__name__ == "CThunkObject" for each in kept.values())


def _are_alike(expected: Signature, given: Signature) -> bool:
    """Whether C can call the one as the other: they pass the same kinds of values."""

    def kind(type: CType) -> object:
        return Pointer if isinstance(type, Pointer) else (isinstance(type, Float), type.has_size and type.size)

    ignores_result = expected.result.type is VOID and not isinstance(given.result.type, Record)
    same_result = ignores_result or kind(expected.result.type) == kind(given.result.type)
    same_parameters = [kind(p.type) for p in expected.parameters] == [kind(p.type) for p in given.parameters]
    return same_result and same_parameters and expected.convention == given.convention
