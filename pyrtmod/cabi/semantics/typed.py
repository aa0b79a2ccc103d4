"""The typed tree: C with every conversion written out, and few kinds of node.

Pointer arithmetic counts bytes, a member is a place at an offset, and loops and `switch` are labels
and jumps. A statement is a node of type void. Only `operations` should put these together.
"""

from __future__ import annotations

from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.scalars import Integer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.cabi.symbol_table import Export
    from pyrtmod.cabi.types.functions import Signature


class Typed:
    type: CType = VOID
    const = False  # of a place
    alignment = 0  # of a place, if an attribute gave it another than its type's

    def as_integer(self) -> int:
        """Raises ValueError unless it is an integer constant."""
        raise ValueError("it is not a constant")


class Constant(Typed):
    """A number, or an address."""

    def __init__(self, type: CType, value: Any) -> None:
        self.type = type
        self.value = value

    def as_integer(self) -> int:
        if not isinstance(self.type, Integer):
            raise ValueError(f"{self.value} is not an integer")
        return int(self.value)


class Refusal(Typed):
    """What cannot be done. It spoils nothing while it is in a branch that is never taken."""

    def __init__(self, type: CType, reason: str) -> None:
        self.type = type
        self.reason = reason

    def as_integer(self) -> int:
        raise ValueError(self.reason)


# Places, which C calls lvalues. Where a value is wanted, a place stands for its content.


class Place(Typed):
    pass


class Text(Place):
    """A string literal. `codes` are its elements, without the last NUL."""

    def __init__(self, type: CType, codes: list[int]) -> None:
        self.type = type
        self.codes = codes


class Variable(Place):
    """A parameter, a local variable or a temporary. A static one has a `start`, to be run once."""

    is_addressed = False
    is_literal = False  # a compound one
    start: Typed | None = None
    number = 0  # of a static one, among those of its function

    def __init__(self, type: CType, const: bool = False) -> None:
        self.type = type
        self.const = const


class Global(Place):
    """A function, or a variable outside any. `constant` is the value of a `const` one, if that is known."""

    def __init__(self, export: Export, constant: Constant | None = None) -> None:
        self.type, self.const, self.alignment = export.type, export.const, export.alignment
        self.export = export
        self.constant = constant

    def as_integer(self) -> int:
        if self.constant is None:
            raise ValueError(f"{self.export.name!r} is not a constant")
        return self.constant.as_integer()


class Dereference(Place):
    """What is at an address. A bit-field is `width` bits there, from bit `shift` on."""

    shift = width = 0
    is_swapped = False  # whether its numbers have the other byte order

    def __init__(self, type: CType, const: bool, address: Typed) -> None:
        self.type = type
        self.const = const
        self.address = address


class Argument(Typed):
    """The Python object that a macro was given at `position`, as a value of `type`.

    One that `adapts`, such as a list or a callable, has no C type of its own and takes any that it is
    converted to. One that `is_storage` stands for the address of the ctypes object itself.
    """

    def __init__(self, type: CType, position: int, adapts: bool = False, is_storage: bool = False) -> None:
        self.type = type
        self.position = position
        self.adapts = adapts
        self.is_storage = is_storage


class NullArgument(Argument):
    """None. It is known to be NULL, but not what it would point to."""


# Values


class Address(Typed):
    def __init__(self, type: CType, place: Place) -> None:
        self.type = type
        self.place = place


class Convert(Typed):
    def __init__(self, type: CType, operand: Typed) -> None:
        self.type = type
        self.operand = operand


class Operation(Typed):
    """Its operands have one type, but for the count of a shift and the bytes that are added to a pointer."""

    def __init__(self, type: CType, operator: str, left: Typed, right: Typed) -> None:
        self.type = type
        self.operator = operator
        self.left = left
        self.right = right


class Builtin(Typed):
    """What a Python function of numbers and addresses gives."""

    def __init__(self, type: CType, function: Callable[..., Any], arguments: list[Typed]) -> None:
        self.type = type
        self.function = function
        self.arguments = arguments


class Allocate(Typed):
    """`alloca`: the address of `size` bytes that last until the function returns."""

    def __init__(self, type: CType, size: Typed) -> None:
        self.type = type
        self.size = size


class Call(Typed):
    """`function` is a pointer to one."""

    def __init__(self, signature: Signature, function: Typed, arguments: list[Typed]) -> None:
        self.type = signature.result.type
        self.signature = signature
        self.function = function
        self.arguments = arguments


class Assign(Typed):
    """Its value is what the place then holds."""

    def __init__(self, place: Place, value: Typed) -> None:
        self.type = place.type
        self.place = place
        self.value = value


class Clear(Typed):
    """Fills a structure or an array with zeros."""

    def __init__(self, place: Place) -> None:
        self.place = place


# Order of evaluation


class Choice(Typed):
    """`?:`, `&&`, `||` and `if`."""

    def __init__(self, type: CType, condition: Typed, yes: Typed, no: Typed) -> None:
        self.type = type
        self.condition = condition
        self.yes = yes
        self.no = no


class Steps(Typed):
    """A comma or a block. Its value is that of the last step."""

    def __init__(self, *steps: Typed) -> None:
        self.type = steps[-1].type if steps else VOID
        self.steps = steps


class Label(Typed):
    jumps = 0  # how many lead to it


class Goto(Typed):
    def __init__(self, label: Label) -> None:
        self.label = label
        label.jumps += 1


class Return(Typed):
    def __init__(self, value: Typed) -> None:
        self.value = value
