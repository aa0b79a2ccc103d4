"""Functions, and pointers to them."""

from __future__ import annotations

from pyrtmod.cabi.types.aggregates import Record
from pyrtmod.cabi.types.base import FUNCTION_POINTER, CType
from pyrtmod.cabi.types.pointers import Code, Pointer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, NoReturn

    from pyrtmod.cabi.calls import Arguments


class Parameter:
    """A function's parameter or result. Its own `const` matters only to how it is shown.

    A pointer may be `counted_by` the positions of integer parameters, whose product is the number
    of its elements, or of its bytes if it points to void.
    """

    def __init__(
        self, type: CType, name: str = "", const: bool = False, counted_by: Sequence[int] = ()
    ) -> None:
        self.counted_by = tuple(counted_by)
        self.type = type
        self.name = name
        self.spelling = type.spelled(const)


class Signature(CType):
    def __init__(
        self, result: Parameter, parameters: Sequence[Parameter], variadic: bool = False
    ) -> None:
        spellings = [parameter.spelling for parameter in parameters]
        if variadic:
            spellings.append("...")
        super().__init__(f"{result.spelling} (*)({', '.join(spellings)})")
        self.variadic = variadic
        self.result = result
        self.parameters = parameters

    def spelled(self, const: bool = False) -> str:
        return self.name

    def why_not_passable(self) -> str:
        return "a function cannot return a function"

    def accepts_ctypes(self, given: Any) -> bool:
        return given is Code

    def argument_ctypes(self) -> list[Any]:
        """How ctypes is to read the arguments of a callback."""
        return [parameter.type.result_ctype(writable_text=True) for parameter in self.parameters]

    def arguments_from_c(self, raw: Sequence[Any]) -> list[Any]:
        return [p.type.from_c(value) for p, value in zip(self.parameters, raw, strict=True)]


class FunctionPointer(Pointer):
    target: Signature

    def spelled(self, const: bool = False) -> str:
        return self.target.name

    def why_not_passable(self) -> str | None:
        result = self.target.result.type
        returns_struct = isinstance(result, Record) and result.ctype is not None
        return "a callback cannot return a struct" if returns_struct else None

    def address_for(self, value: Any, call: Arguments) -> int:
        if isinstance(value, FUNCTION_POINTER):
            call.claim.keep_callback(id(value), value)
        elif callable(value):
            if isinstance(self.target.result.type, Record):  # opaque, so it would pass for void
                raise TypeError("invalid result type for callback function")
            return call.add_callback(self.target, value)
        return super().address_for(value, call)

    def require_pointer(self, value: Any) -> None:
        super().require_pointer(value)
        expected = len(self.target.parameters)
        given = len(getattr(value, "_argtypes_", None) or ()) or expected
        if given != expected:
            raise TypeError(f"expected a callback with {expected} parameters, not {given}")

    def memory_of_array(self, value: Any) -> NoReturn:
        raise TypeError(f"expected a callable, an address or None, not {type(value).__name__}")
