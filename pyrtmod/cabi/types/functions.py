"""Pointers to functions."""

from __future__ import annotations

import ctypes
import functools

from pyrtmod.cabi.types.aggregates import Record
from pyrtmod.cabi.types.base import FUNCTION_POINTER, VOID
from pyrtmod.cabi.types.numbers import Float
from pyrtmod.cabi.types.pointers import MAX_ADDRESS, Memory, Pointer, is_marker
from pyrtmod.function import Function

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from pyrtmod.cabi.calls import Arguments
    from pyrtmod.cabi.types.base import Naming
    from pyrtmod.cabi.types.signatures import Parameter, Signature
    from pyrtmod.dso.library import Lease


class NativeFunction(Function):
    """A C function at a known address, which C can be given as a pointer."""

    address: int
    signature: Signature
    lease: Lease | None
    is_pointer = False  # C gave it to us, so it stands for its address wherever it goes

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        if self.lease:
            self.lease.require_open()
            self.lease.pin()
        return ctypes.c_void_p(self.address)


class FunctionPointer(Pointer):
    target: Signature

    def spelled(self, const: bool = False) -> str:
        return self.target.name

    def as_ctypes(self) -> Any:
        return self._class

    @functools.cached_property
    def _class(self) -> Any:
        """A CFUNCTYPE whose instances, as arguments, are checked like any other callback."""
        signature = self.target
        if signature.why_not_a_callback():
            return ctypes.c_void_p

        def remember(self: Any, function: object = None) -> None:
            self.function = function if callable(function) else None

        plain: Any = ctypes.CFUNCTYPE(signature.result.type.ctype, *signature.argument_ctypes())
        members = {name: getattr(plain, name) for name in ("_restype_", "_argtypes_", "_flags_")}
        members.update(__init__=remember, signature=signature)
        return type(signature.name, (plain,), members)

    def annotation(self, result: bool = False, name_of: Naming | None = None) -> str:
        if result:
            return "typing.Callable[..., typing.Any] | None" if self.typed else "int | None"
        return "typing.Callable[..., typing.Any] | int | ctypes.c_void_p | None"

    def why_not_passable(self) -> str | None:
        result = self.target.result.type  # with a header's type, NULL or a C function will do
        returns_struct = not self.typed and isinstance(result, Record) and result.ctype is not None
        return "a callback cannot return a struct" if returns_struct else None

    def exposes_as_argument(self) -> bool:
        return any(parameter.type.exposes_as_result() for parameter in self.target.parameters)

    def callable_at(self, address: int, lease: Lease | None) -> NativeFunction:
        """A checked call through this pointer. `lease` is that of its library, if known."""
        from pyrtmod.cabi.function_pointers import function_at

        return function_at(self.target, address & MAX_ADDRESS, lease)

    def result_ctype(self) -> Any:
        return ctypes.c_void_p

    def result_reader(self, lease: Lease | None) -> Callable[[Any], Any] | None:
        return functools.partial(self.from_c, lease=lease) if self.typed else None

    def from_c(self, raw: Any, lease: Lease | None = None) -> Any:
        return self.callable_at(raw, lease) if raw and self.typed else raw

    def argument_from_c(self, raw: Any) -> Any:
        return self.from_c(raw)

    def fast_step(self, name: str) -> tuple[str, str, str] | None:
        return (
            "",
            f"({name} is None or type({name}) is int and 0 <= {name} <= {MAX_ADDRESS})",
            f"as_{name}({name})",
        )

    def address_for(self, value: Any, call: Arguments) -> int:
        if isinstance(value, FUNCTION_POINTER):
            self.require_pointer(value)
            if hasattr(value, "signature") and getattr(value, "function", None):
                return call.add_callback(value.signature, value.function)
            call.claim.keep_callback(id(value), value)
        elif callable(value) and not self._takes_address_of(value):
            if reason := self.target.why_not_a_callback():
                raise TypeError(reason)
            return call.add_callback(self.target, value)
        return super().address_for(value, call)

    def _takes_address_of(self, value: Any) -> bool:
        return isinstance(value, NativeFunction) and (self.typed or value.is_pointer)

    def memory_of(self, value: Any) -> Memory:
        if self.typed and type(value) is int and value < 0 and is_marker(-value):
            value &= MAX_ADDRESS
        elif isinstance(value, NativeFunction) and not _are_alike(self.target, value.signature):
            raise TypeError(
                f"expected {self.target}, not {value.signature}; ctypes.cast() converts it"
            )
        return super().memory_of(value)

    def require_pointer(self, value: Any) -> None:
        super().require_pointer(value)
        expected = len(self.target.parameters)
        given = len(getattr(value, "_argtypes_", None) or ()) or expected
        if given != expected:
            raise TypeError(f"expected a callback with {expected} parameters, not {given}")

    def memory_of_array(self, value: Any) -> NoReturn:
        raise TypeError(f"expected a callable, an address or None, not {type(value).__name__}")


def _are_alike(expected: Signature, given: Signature) -> bool:
    """Whether C can call the one as the other: they pass the same kinds of values."""

    def kind(part: Parameter) -> object:
        if isinstance(part.type, Pointer):
            return Pointer
        return isinstance(part.type, Float), part.type.ctype and ctypes.sizeof(part.type.ctype)

    ignores_result = expected.result.type is VOID and not isinstance(given.result.type, Record)
    same_result = ignores_result or kind(expected.result) == kind(given.result)
    return same_result and list(map(kind, expected.parameters)) == list(map(kind, given.parameters))
