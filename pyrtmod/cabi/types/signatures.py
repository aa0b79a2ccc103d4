"""A function's type, and what it hands a callback."""

from __future__ import annotations

import ctypes
import functools

from pyrtmod.cabi.types.aggregates import Record
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.numbers import Character, Complex, Integer
from pyrtmod.cabi.types.pointer_classes import Code
from pyrtmod.cabi.types.pointers import Pointer

TYPE_CHECKING = False
if TYPE_CHECKING:
    import inspect
    from collections.abc import Sequence
    from typing import Any


_LENGTH_ENDINGS = ("len", "length", "size", "sz", "bytes", "chars")
_LENGTH_NAMES = ("n", "l", "cb", "cch", "count", "nbyte")


class Parameter:
    """A function's parameter or result. Its own `const` matters only to how it is shown.

    A pointer may be `counted_by` the positions of integer parameters, whose product is the number
    of its elements, or of its bytes if it points to void.
    """

    def __init__(
        self, type: CType, name: str = "", const: bool = False, counted_by: Sequence[int] = ()
    ) -> None:
        self.type = type
        self.name = name
        self.spelling = type.spelled(const)
        self.counted_by = tuple(counted_by)

    @property
    def is_named_like_a_length(self) -> bool:
        name = self.name.lower().strip("_0123456789")
        is_length = name in _LENGTH_NAMES or name.endswith(_LENGTH_ENDINGS)
        return is_length and isinstance(self.type, Integer)


class Signature(CType):
    def __init__(
        self, result: Parameter, parameters: Sequence[Parameter], variadic: bool = False
    ) -> None:
        spellings = [parameter.spelling for parameter in parameters]
        if variadic:
            spellings.append("...")
        super().__init__(f"{result.spelling} (*)({', '.join(spellings)})")
        self.result = result
        self.parameters = parameters
        self.variadic = variadic

    def spelled(self, const: bool = False) -> str:
        return self.name

    def why_not_passable(self) -> str:
        return "a function cannot return a function"

    def why_not_callable(self) -> str | None:
        reasons = (part.type.why_not_passable() for part in (self.result, *self.parameters))
        return next(filter(None, reasons), None)

    def accepts_ctypes(self, given: Any) -> bool:
        return given is Code

    def count_for(self, position: int, values: Sequence[Any]) -> int:
        """How many elements the checked `values` of a call say that a counted pointer has."""
        parameter = self.parameters[position]
        assert isinstance(parameter.type, Pointer)
        count = parameter.type.row
        for factor in parameter.counted_by:
            count *= self.parameters[factor].type.check(values[factor])
        return count

    def python_names(self) -> list[str]:
        """The parameters' names, and one for the rest, made distinct and valid in Python."""
        import keyword

        names: list[str] = []
        given = [p.name.lstrip("_") for p in self.parameters]
        for position, name in enumerate([*given, "args"] if self.variadic else given, 1):
            name = name if name.isidentifier() else f"arg{position}"
            while keyword.iskeyword(name) or name in names:
                name += "_"
            names.append(name)
        return names

    def for_python(self) -> inspect.Signature:
        import inspect

        names, make = self.python_names(), inspect.Parameter
        parameters = [
            make(name, make.POSITIONAL_ONLY, annotation=parameter.type.annotation())
            for name, parameter in zip(names, self.parameters, strict=False)
        ]
        if self.variadic:
            parameters.append(make(names[-1], make.VAR_POSITIONAL))
        result = self.result.type.annotation(result=True)
        return inspect.Signature(parameters, return_annotation=result)

    # As a callback

    def why_not_a_callback(self) -> str | None:
        if isinstance(self.result.type, (Record, Complex)):
            return "a callback cannot return a struct or a complex number"
        if reason := "a callback cannot be variadic" if self.variadic else self.why_not_callable():
            return reason
        for type in (parameter.type for parameter in self.parameters):
            if isinstance(type, Record) and not type.stand_ins.suits_callbacks:
                return f"a callback cannot take {type} by value, since half of it is padding"
        return None

    @functools.cached_property
    def uncounted_text(self) -> dict[int, int]:
        """The positions of text that may not end with a NUL, each with that of a likely length."""
        found = {}
        for position, parameter in enumerate(self.parameters):
            if _is_text(parameter.type) and not parameter.counted_by:
                if length := self._length_beside(position):
                    found[position] = length[0]
        return found

    def _length_beside(self, position: int) -> list[int]:
        beside = [position + 1]
        belongs_to_another = position > 1 and _is_text(self.parameters[position - 2].type)
        if _is_typed(self.parameters[position].type) and not belongs_to_another:
            beside.append(position - 1)
        parameters = self.parameters
        return [
            i for i in beside if 0 <= i < len(parameters) and parameters[i].is_named_like_a_length
        ]

    def argument_ctypes(self) -> list[Any]:
        """How ctypes is to read the arguments of a callback."""
        return [
            ctypes.POINTER(parameter.type.target.element_ctype())  # type: ignore[attr-defined]
            if self._is_read_by_length(position)
            else parameter.type.argument_ctype()
            for position, parameter in enumerate(self.parameters)
        ]

    def _is_read_by_length(self, position: int) -> bool:
        type = self.parameters[position].type
        return position in self._counted_text or (
            position in self.uncounted_text and _is_typed(type)
        )

    @functools.cached_property
    def _counted_text(self) -> list[int]:
        return [i for i, p in enumerate(self.parameters) if p.counted_by and _is_text(p.type)]

    @functools.cached_property
    def callback_key(self) -> object:
        """Equal for signatures that hand a callback the same values."""
        counts = tuple((p.counted_by, getattr(p.type, "row", 1)) for p in self.parameters)
        typed = tuple(_is_typed(part.type) for part in (self.result, *self.parameters))
        return self.name, counts, typed, *self.argument_ctypes()

    def arguments_from_c(self, raw: Sequence[Any]) -> list[Any]:
        values = [p.type.argument_from_c(v) for p, v in zip(self.parameters, raw, strict=True)]
        for position in self._counted_text:
            if text := values[position]:
                count = self.count_for(position, values)
                read = ctypes.string_at if text._type_ is ctypes.c_char else ctypes.wstring_at
                values[position] = text[:count] if count >= 0 else read(text)
        return values


def _is_text(type: CType) -> bool:
    return isinstance(type, Pointer) and type.const and isinstance(type.target, Character)


def _is_typed(type: CType) -> bool:
    return isinstance(type, Pointer) and type.typed
