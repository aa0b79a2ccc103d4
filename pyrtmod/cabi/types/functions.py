"""The type of a function, with all that its declaration says about a call."""

from __future__ import annotations

from pyrtmod.cabi.types.base import CType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence
    from typing import Any


class Parameter:
    """A function's parameter or result, whose `type` has decayed. Its own `const` only changes how it is shown.

    A pointer that was written as an array, or that an `access` attribute names, must point to
    `length` targets, times the values of the integer parameters at the positions `counted_by`.
    For `T x[n][3]` the target is `T[3]`; for `T x[n][m]` it is `T[]`, which counts as one `T`.
    For `void` the count is in bytes. With a `length` of 0 nothing is known.
    """

    __slots__ = ("type", "name", "spelling", "length", "counted_by", "is_written_as_array")

    def __init__(
        self,
        type: CType,
        name: str = "",
        const: bool = False,
        counted_by: Sequence[int] = (),
        length: int = 0,
        is_written_as_array: bool = False,
    ) -> None:
        self.type = type
        self.name = name
        self.spelling = type.spelled(const)
        self.counted_by = tuple(counted_by)
        self.length = length or (1 if counted_by else 0)
        self.is_written_as_array = is_written_as_array


class Signature(CType):
    """The attributes below are GCC's. Positions count from 0, and `but` gives a copy that has others."""

    is_function = True
    nonnull: Collection[int] = ()  # the parameters that must not be NULL
    format: tuple[str, int] | None = None  # an archetype such as "printf", and the parameter that `...` follows
    alloc_size: Sequence[int] = ()  # the parameters whose product is the size of what the result points to
    sentinel: int | None = None  # how many arguments follow the NULL that must end the `...`
    noreturn = False
    convention = ""  # such as "ms_abi", if it is not this platform's own

    def __init__(self, result: Parameter, parameters: Sequence[Parameter], variadic: bool = False) -> None:
        spellings = [parameter.spelling for parameter in parameters]
        if variadic:
            spellings.append("...")
        before = result.spelling.removesuffix(result.type.suffix)
        space = "" if before.endswith("*") else " "
        super().__init__(before + space, f"({', '.join(spellings) or 'void'}){result.type.suffix}")
        self.result = result
        self.parameters = parameters
        self.variadic = variadic

    def but(self, **changes: Any) -> Signature:
        """A copy with other attributes, or with `parameters` that are counted otherwise."""
        changed = Signature(self.result, self.parameters, self.variadic)
        vars(changed).update(vars(self), derived={}, **changes)
        return changed

    def spelled(self, const: bool = False) -> str:
        return self.name

    def why_not_passable(self) -> str:
        return "a function cannot return a function"

    def why_not_callable(self) -> str | None:
        """What rules out a call on any processor. Which structures ctypes can pass is not known here."""
        if self.convention:
            return f"ctypes cannot call with {self.convention}"
        reasons = (part.type.why_not_passable() for part in (self.result, *self.parameters))
        return next(filter(None, reasons), None)
