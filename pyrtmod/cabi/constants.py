"""The Python values of C's constant expressions."""

from __future__ import annotations

from pyrtmod.cabi.parse.statements import Parser
from pyrtmod.cabi.semantics.operations import value_of
from pyrtmod.cabi.semantics.statements import Analyzer
from pyrtmod.cabi.semantics.typed import Address, Constant, Convert, Refusal, Text, Typed
from pyrtmod.cabi.types.pointers import Array, Pointer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.cabi.scope import Scope


class NotConstant(ValueError):
    """The expression has a value only when it is run."""


def constant_of(tokens: list[str], scope: Scope) -> Any:
    """The value of an expression that may name macros. Raises ValueError."""
    parser = Parser(scope.expanded(tokens), scope.is_type)
    expression = parser.expression()
    parser.expect("")
    return python_constant(Analyzer(scope).expression(expression))


def static_constant(name: str, scope: Scope) -> float | None:
    """The value of a `static const` number, if folding finds it. Raises ValueError."""
    value = value_of(Analyzer(scope).named(name))
    return value.value if isinstance(value, Constant) else None


def python_constant(typed: Typed) -> Any:
    """A number; an address, or None for NULL; or text. Raises NotConstant."""
    value = value_of(typed)
    if isinstance(value, Constant):
        return None if isinstance(value.type, Pointer) and not value.value else value.value
    if isinstance(value, Refusal):
        raise ValueError(value.reason)
    if (text := literal_in(value)) is None:
        raise NotConstant("it is not a constant")
    assert isinstance(text.type, Array)
    if text.type.element.size == 1:
        return bytes(text.codes)
    return "".join(map(chr, text.codes)).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def literal_in(pointer: Typed) -> Text | None:
    """The string that it points to, unless a cast has made it a pointer to anything but characters."""
    type = pointer.type
    while isinstance(pointer, Convert) and isinstance(pointer.type, Pointer):
        pointer = pointer.operand
    if not (isinstance(type, Pointer) and isinstance(pointer, Address) and isinstance(text := pointer.place, Text)):
        return None
    assert isinstance(text.type, Array)
    is_bytes = type.const and type.target.is_byte and text.type.element.is_byte
    return text if is_bytes or type.target is text.type.element else None
