"""The conversions of a function's parameters and result, in a call to C and in a callback from C."""

from __future__ import annotations

import ctypes
import functools

from pyrtmod.cabi.ffi.conversion import Conversion
from pyrtmod.cabi.ffi.lengths import text_argument_is_pointer, text_result_is_pointer
from pyrtmod.cabi.ffi.pointers import PointerConversion
from pyrtmod.cabi.ffi.registers import has_unused_half
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Complex

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


class SignatureConversion(Conversion):
    """A function has no values itself. Its `parameters` take arguments, and its `result` gives one."""

    type: Signature

    @functools.cached_property
    def parameters(self) -> list[Any]:
        return [self.conversion_of(parameter.type) for parameter in self.type.parameters]

    @functools.cached_property
    def result(self) -> Any:
        result = self.conversion_of(self.type.result.type)
        is_pointer = isinstance(result, PointerConversion) and text_result_is_pointer(self.type)
        return result.as_pointer if is_pointer else result

    def why_not_callable(self) -> str | None:
        if reason := self.type.why_not_callable():
            return reason
        return next(filter(None, (part.why_not_passable() for part in (self.result, *self.parameters))), None)

    def count_for(self, factors: Sequence[int], values: Sequence[Any]) -> int:
        """The product of the `values` at those positions."""
        count = 1
        for position in factors:
            count *= self.parameters[position].check(values[position])
        return count

    # As a callback

    def why_not_a_callback(self) -> str | None:
        if isinstance(self.type.result.type, (Record, Complex)):
            return "a callback cannot return a struct or a complex number"
        if reason := self.why_not_callable():
            return reason
        for parameter in self.type.parameters:
            if has_unused_half(parameter.type):
                return f"a callback cannot take {parameter.type} by value, since half of it is padding"
        return None

    @functools.cached_property
    def received(self) -> list[Any]:
        """The conversions of a callback's arguments. Those for `...` are not read."""
        return [
            conversion.as_pointer
            if isinstance(conversion, PointerConversion)
            and (position in self.counted_text or text_argument_is_pointer(self.type, position))
            else conversion
            for position, conversion in enumerate(self.parameters)
        ]

    @functools.cached_property
    def counted_text(self) -> list[int]:
        """The positions of text whose length the prototype gives. A callback gets exactly that much."""
        return [
            position
            for position, parameter in enumerate(self.type.parameters)
            if parameter.counted_by and getattr(parameter.type, "is_text", False) and parameter.type.const  # type: ignore[attr-defined]
        ]

    @functools.cached_property
    def callback_class(self) -> Any:
        """How ctypes is to call a callback."""
        result = ctypes.c_void_p if isinstance(self.result, PointerConversion) else self.result.raw_class
        arguments = (conversion.raw_argument_class for conversion in self.received)
        return ctypes.CFUNCTYPE(result, *arguments)

    @functools.cached_property
    def callback_key(self) -> object:
        """Equal for signatures that hand a callback the same values, while both of them live."""
        counts = tuple((parameter.counted_by, parameter.length) for parameter in self.type.parameters)
        return self.type.name, self.type.noreturn, counts, tuple(map(id, (self.result, *self.received)))

    def arguments_from_c(self, raw: Sequence[Any]) -> list[Any]:
        values = [conversion.from_c(value) for conversion, value in zip(self.received, raw, strict=True)]
        for position in self.counted_text:
            if text := values[position]:
                parameter = self.type.parameters[position]
                count = parameter.length * self.count_for(parameter.counted_by, values)
                read = ctypes.string_at if text._type_ is ctypes.c_char else ctypes.wstring_at
                values[position] = text[:count] if count >= 0 else read(text)
        return values
