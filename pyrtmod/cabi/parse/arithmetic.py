"""Values in C expressions, and C's rules for computing with them."""

from __future__ import annotations

import ctypes
import math
import operator

from pyrtmod.cabi.types import STANDARD_TYPES, Bool, CType, Float, Integer, Pointer, Void, from_ctypes
from pyrtmod.cabi.types.base import FUNCTION_POINTER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INT, DOUBLE = STANDARD_TYPES["int"], STANDARD_TYPES["double"]
INTEGERS = [STANDARD_TYPES[f"{sign}{name}"] for name in ("int", "long", "long long") for sign in ("", "unsigned ")]
_COMPARISONS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt,
    "<=": operator.le, ">=": operator.ge,
}  # fmt: skip
_ON_NUMBERS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_ON_BITS = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_CTYPES_SCALARS = (ctypes._SimpleCData, ctypes._Pointer, FUNCTION_POINTER)


class Value:
    """`type` is None for a Python object that only passes through, as a macro's argument does."""

    __slots__ = ("content", "type")

    def __init__(self, content: Any, type: CType | None) -> None:
        self.content = content
        self.type = type

    @classmethod
    def of(cls, content: Any) -> Value:
        """A Python object with the type that it would have as a literal."""
        if isinstance(content, float):
            return cls(content, DOUBLE)
        if isinstance(content, int):
            return integer(int(content), INTEGERS)
        return cls(content, None)

    def read_from(self, type: CType) -> Value:
        """A number takes the type of the member, variable or result that it was."""
        is_number = isinstance(self.content, (int, float)) and isinstance(type, (Integer, Float))
        return Value(self.content, type) if is_number else self

    def as_python(self) -> Any:
        return None if isinstance(self.type, Pointer) and self.content == 0 else self.content

    def is_true(self) -> bool:
        """Text and buffers are pointers, and so true even if they are empty."""
        content = self.content
        if content is None or isinstance(content, (int, float, *_CTYPES_SCALARS)):
            return bool(content)
        return True


def wrapped(number: int, type: CType) -> int:
    if isinstance(type, Pointer):
        return ctypes.c_size_t(number).value
    return int(type.ctype(number).value)


def integer(number: int, types: list[CType]) -> Value:
    """`number` in the first of `types` that holds it."""
    for type in types:
        if wrapped(number, type) == number:
            return Value(number, type)
    raise ValueError("the number does not fit in 64 bits")


def converted(value: Value, type: CType) -> Value:
    """A cast."""
    if isinstance(type, Void):
        return Value(None, type)
    if isinstance(type, Pointer):
        if isinstance(value.content, ctypes._Pointer):
            return Value(ctypes.cast(value.content, type.as_ctypes()), type)
        is_address = isinstance(value.content, int)
        return Value(wrapped(value.content, type) if is_address else value.content, type)
    number = promoted(value).content
    if isinstance(type, Float):
        return Value(type.ctype(number).value, type)
    if not isinstance(type, Integer) or not math.isfinite(number):
        raise ValueError(f"{number} cannot be cast to {type}")
    return Value(int(bool(number)) if isinstance(type, Bool) else wrapped(int(number), type), type)


def promoted(value: Value) -> Value:
    """As an operand: a number, and no narrower than an int."""
    content, type = value.content, value.type
    if isinstance(content, ctypes._SimpleCData):
        return promoted(Value.of(content.value).read_from(from_ctypes(content.__class__)))
    if type is None and isinstance(content, (str, bytes)) and len(content) == 1:
        return Value(ord(content), INT)
    if content is None and not isinstance(type, Void):
        content = 0  # a NULL pointer
    if not isinstance(content, (int, float)):
        raise TypeError(f"expected a number, not {content.__class__.__name__}")
    if type is None or ctypes.sizeof(type.ctype) < ctypes.sizeof(INT.ctype):
        type = INT
    return Value(content, STANDARD_TYPES["uintptr_t"] if isinstance(type, Pointer) else type)


def common_type(left: Value, right: Value) -> Any:
    def rank(type: Any) -> tuple[bool, int, bool]:
        is_float = isinstance(type, Float)
        return is_float, ctypes.sizeof(type.ctype), not is_float and wrapped(-1, type) > 0

    return max(promoted(left).type, promoted(right).type, key=rank)


def unary(symbol: str, value: Value) -> Value:
    value = promoted(value)
    if symbol == "~":
        return binary("^", value, Value(-1, INT))
    assert value.type
    return value if symbol == "+" else converted(Value(-value.content, value.type), value.type)


def binary(symbol: str, left: Value, right: Value, truth: CType = INT) -> Value:
    """`truth` is the type of a comparison. Raises ZeroDivisionError."""
    if symbol not in _COMPARISONS and any(isinstance(v.type, Pointer) for v in (left, right)):
        raise ValueError("arithmetic on pointers is not supported")
    if symbol in ("==", "!="):
        left, right = _comparable(left, right), _comparable(right, left)
    is_shift = symbol in ("<<", ">>")
    type = common_type(left, left if is_shift else right)
    a = converted(left, type).content
    b = (promoted(right) if is_shift else converted(right, type)).content
    if symbol in _COMPARISONS:
        return Value(int(_COMPARISONS[symbol](a, b)), truth)
    if symbol in _ON_NUMBERS:
        result = _ON_NUMBERS[symbol](a, b)
    elif symbol == "/" and isinstance(type, Float):
        result = a / b if b else a * math.copysign(math.inf, b)
    elif isinstance(a, float) or isinstance(b, float):
        raise ValueError(f"{symbol} needs integers")
    elif is_shift:
        result = a << min(abs(b), 64) if (symbol == "<<") == (b >= 0) else a >> abs(b)
    elif symbol in _ON_BITS:
        result = _ON_BITS[symbol](a, b)
    else:
        quotient = abs(a) // abs(b) if (a < 0) == (b < 0) else -(abs(a) // abs(b))  # toward zero
        result = quotient if symbol == "/" else a - quotient * b
    return converted(Value(result, type), type)


def _comparable(value: Value, other: Value) -> Value:
    """A pointer as its address. Of another object it is only known that it is not NULL."""
    content = value.content
    if isinstance(content, (ctypes._Pointer, ctypes.c_void_p)):
        return Value.of(ctypes.c_void_p.from_buffer(content).value)
    is_null = not other.is_true() and (other.content is None or isinstance(other.type, Pointer))
    return Value(int(value.is_true()), INT) if is_null else value
