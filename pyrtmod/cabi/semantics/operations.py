"""C's conversions and operators, as functions that build the typed tree and fold its constants.

Each raises ValueError for operands that C would refuse.
"""

from __future__ import annotations

import functools
import operator

from pyrtmod.cabi.semantics import arithmetic
from pyrtmod.cabi.semantics.basic_types import INT128, UINT128, not_atomic
from pyrtmod.cabi.semantics.typed import (
    Address,
    Argument,
    Assign,
    Builtin,
    Choice,
    Constant,
    Convert,
    Dereference,
    Global,
    NullArgument,
    Operation,
    Place,
    Refusal,
    Steps,
    Text,
    Typed,
    Variable,
)
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.compatibility import are_compatible
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.cabi.types.machine import IS_APPLE, IS_WINDOWS
from pyrtmod.cabi.types.pointers import Array, Pointer, decayed
from pyrtmod.cabi.types.records import Placed, Record
from pyrtmod.cabi.types.scalars import Bool, Float, Integer, Number
from pyrtmod.cabi.types.standard import FLOAT, INT, INTEGERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

ADDRESS, OFFSET = INTEGERS["uintptr_t"], INTEGERS["ptrdiff_t"]
# ctypes cannot hold these, but Python can compute in them.
_WIDE_INTEGERS: dict[CType, CType] = {
    INT128: Integer(INT128.name, 16, True), UINT128: Integer(UINT128.name, 16, False),
}  # fmt: skip
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge,
}  # fmt: skip
_ON_BOTH = {"+": operator.add, "-": operator.sub, "*": operator.mul, **COMPARISONS}
_ON_FLOATS = {**_ON_BOTH, "/": arithmetic.ratio}
_ON_INTEGERS = {
    **_ON_BOTH, "/": arithmetic.quotient, "%": arithmetic.remainder,
    "&": operator.and_, "|": operator.or_, "^": operator.xor,
    # As gcc folds them: a negative count turns the shift round, and a large one leaves nothing.
    "<<": lambda a, b: a << min(b, 128) if b >= 0 else a >> -b,
    ">>": lambda a, b: a >> b if b >= 0 else a << min(-b, 128),
}  # fmt: skip
_AS_GCC = not (IS_APPLE or IS_WINDOWS)
NOTHING = Steps()


def integer(number: int) -> Constant:
    return Constant(INT, number)


def computed_as(type: CType) -> CType:
    """The type of the values that a place of this type holds."""
    return _WIDE_INTEGERS.get(type) or not_atomic(type)


def is_long_double(type: CType) -> bool:
    """Whether it has more precision than a Python float."""
    return isinstance(type, Float) and type.size > 8


def is_same_type(first: CType, second: CType) -> bool:
    """As `_Generic` compares: `long` is not `long long`, and `const` counts behind a pointer."""
    if isinstance(first, Pointer) and isinstance(second, Pointer):
        return first.const == second.const and is_same_type(first.target, second.target)
    if isinstance(first, Number) and isinstance(second, Number):
        return first.basic == second.basic
    return are_compatible(first, second)


# Conversions


def value_of(typed: Typed) -> Typed:
    """What an expression gives where its value is wanted: an array or a function decays to a pointer."""
    type = typed.type
    if isinstance(type, (Array, Signature)) and isinstance(typed, Place):
        pointer = address_of(typed)
        return pointer if isinstance(type, Signature) else converted(pointer, decayed(type, typed.const))
    if isinstance(typed, Global) and typed.constant:
        return typed.constant
    if isinstance(typed, Dereference) and 0 < typed.width <= 32 and isinstance(type, Integer):
        return Convert(INT if typed.width < 32 or type.is_signed else INTEGERS["unsigned int"], typed)
    if isinstance(typed, Dereference) and isinstance(type, Integer) and 0 < typed.width < 8 * type.size and _AS_GCC:
        return Convert(_integer_of_width(typed.width, type.is_signed), typed)
    return typed if (plain := computed_as(type)) is type else Convert(plain, typed)


@functools.cache
def _integer_of_width(width: int, is_signed: bool) -> Integer:
    """gcc computes with a bit-field that is wider than an int in the field's own width."""
    type = Integer(f"{'' if is_signed else 'unsigned '}{width}-bit integer", 8 if width <= 64 else 16, is_signed)
    type.low = -(1 << width - 1) if is_signed else 0
    type.high = type.low + (1 << width) - 1
    return type


def width_of(type: Number) -> int:
    return (type.high - type.low).bit_length() if isinstance(type, Integer) else 8 * type.size


def scalar(typed: Typed) -> Typed:
    value = value_of(typed)
    if not isinstance(value.type, (Number, Pointer)):
        raise ValueError(value.type.why_not_passable() or f"expected a number or a pointer, not {value.type}")
    return value


def promoted(typed: Typed) -> Typed:
    """As an operand: a number, and no narrower than an int."""
    value = scalar(typed)
    if not isinstance(value.type, Number):
        raise ValueError(f"expected a number, not {value.type}")
    if isinstance(value.type, Integer):
        return converted(value, INT if value.type.size < INT.size else INTEGERS.get(value.type.basic, value.type))
    return value


def converted(typed: Typed, type: CType) -> Typed:
    """A cast, or the conversion that an assignment implies."""
    type, value = computed_as(type), value_of(typed)
    if value.type is type:
        return value
    if isinstance(value, Argument) and value.adapts and isinstance(type, (Pointer, Record)):
        return Argument(type, value.position)
    if type is VOID:
        return Steps(value, NOTHING)
    if isinstance(type, Record) and isinstance(value.type, Record) and are_compatible(type, value.type):
        return value
    if not isinstance(type, (Number, Pointer)):
        raise ValueError(type.why_not_passable() or f"{value.type} cannot be converted to {type}")
    kinds = type.__class__, scalar(value).type.__class__
    if Pointer in kinds and Float in kinds:
        raise ValueError(f"{value.type} cannot be converted to {type}")
    return _folded_conversion(value, type) if isinstance(value, Constant) else Convert(type, value)


def _folded_conversion(constant: Constant, type: CType) -> Typed:
    number = constant.value
    if isinstance(type, Float):
        if type.size > FLOAT.size:
            return Constant(type, float(number))
        return Constant(
            type, arithmetic.single_of_integer(number) if isinstance(number, int) else arithmetic.single(number)
        )
    target = type if isinstance(type, Integer) else ADDRESS
    if isinstance(number, float) and not isinstance(type, Bool):
        try:
            number = arithmetic.truncated(number, *defined_range(target))
        except OverflowError as error:
            return Refusal(type, str(error))
    return Constant(type, target.wrapped(number))


def defined_range(type: Integer) -> tuple[int, int]:
    """The floats that processors agree on how to convert to it."""
    return min(INT.low, -(1 << 8 * type.size - 1)), max(INT.high, type.high)


def common_type(left: Typed, right: Typed) -> Number:
    """That of the usual arithmetic conversions."""
    first, second = promoted(left).type, promoted(right).type
    assert isinstance(first, Number) and isinstance(second, Number)
    type = max(first, second, key=lambda type: (isinstance(type, Float), width_of(type), type.basic.count("long")))
    other = second if type is first else first
    if isinstance(type, Integer) and isinstance(other, Integer) and type.is_signed and other.high > type.high:
        return INTEGERS.get(f"unsigned {type.basic}", other)
    return type


# Operators


def binary(symbol: str, left: Typed, right: Typed) -> Typed:
    left, right = scalar(left), scalar(right)
    if isinstance(left.type, Pointer) or isinstance(right.type, Pointer):
        return _on_pointers(symbol, left, right)
    if symbol in ("<<", ">>"):
        left, right = promoted(left), promoted(right)
    else:
        type = common_type(left, right)
        left, right = converted(left, type), converted(right, type)
    if symbol not in _ON_FLOATS and not (isinstance(left.type, Integer) and isinstance(right.type, Integer)):
        raise ValueError(f"{symbol} needs integers")
    return _operation(INT if symbol in COMPARISONS else left.type, symbol, left, right)


def _operation(type: CType, symbol: str, left: Typed, right: Typed) -> Typed:
    for operand in (left, right):
        if isinstance(operand, Refusal):
            return Refusal(type, operand.reason)
    if not (isinstance(left, Constant) and isinstance(right, Constant)) or is_long_double(left.type):
        return Operation(type, symbol, left, right)
    try:
        number = (_ON_FLOATS if isinstance(left.type, Float) else _ON_INTEGERS)[symbol](left.value, right.value)
    except ZeroDivisionError:
        return Refusal(type, "it divides by zero")
    return _folded_conversion(Constant(type, number), type)


def _on_pointers(symbol: str, left: Typed, right: Typed) -> Typed:
    if symbol in COMPARISONS:
        pointers = (
            side if isinstance(side.type, Pointer) else converted(side, Pointer(VOID)) for side in (left, right)
        )
        return _operation(INT, symbol, *(converted(pointer, ADDRESS) for pointer in pointers))
    if symbol == "+" and isinstance(left.type, Integer):
        left, right = right, left
    if not isinstance(left.type, Pointer) or isinstance(right.type, Float) or symbol not in "+-":
        raise ValueError(f"{symbol} cannot be applied to {left.type} and {right.type}")
    step = Constant(OFFSET, size_of(left.type.target))
    if isinstance(right.type, Integer):
        count = converted(right, OFFSET)
        return moved(left, binary("*", count, step if symbol == "+" else negated(step)), left.type)
    if symbol == "+":
        raise ValueError("two pointers cannot be added")
    return binary("/", binary("-", converted(left, OFFSET), converted(right, OFFSET)), step)


def moved(pointer: Typed, distance: Typed, type: CType) -> Typed:
    """The address that lies `distance` bytes further, as a pointer of that `type`."""
    if isinstance(distance, Constant) and not distance.value:
        return converted(pointer, type)
    return _operation(type, "+", pointer, distance)


def negated(typed: Typed) -> Typed:
    value = promoted(typed)
    if isinstance(value.type, Float):
        return builtin(value.type, operator.neg, [value])
    return binary("-", Constant(value.type, 0), value)


def builtin(type: CType, function: Callable[..., Any], arguments: list[Typed]) -> Typed:
    """What a function without side effects gives."""
    values = [argument.value for argument in arguments if isinstance(argument, Constant)]
    if len(values) < len(arguments):
        return Builtin(type, function, arguments)
    try:
        return Constant(type, function(*values))
    except ArithmeticError as error:
        return Refusal(type, str(error))


def known(typed: Typed) -> Typed:
    """As a constant, if it is a macro's None."""
    return Constant(typed.type, 0) if isinstance(typed, NullArgument) else typed


def truth(typed: Typed) -> Typed:
    """1 or 0."""
    value = scalar(known(typed))
    if isinstance(value, Constant):
        return integer(int(value.value != 0))
    return value if isinstance(value, Operation) and value.operator in COMPARISONS else binary("!=", value, integer(0))


def choice(condition: Typed, yes: Typed, no: Typed) -> Typed:
    """C's `?:`."""
    condition, yes, no = truth(condition), value_of(yes), value_of(no)
    type = _type_of_either(yes, no)
    yes, no = converted(yes, type), converted(no, type)
    if isinstance(condition, Constant):
        return yes if condition.value else no
    return Refusal(type, condition.reason) if isinstance(condition, Refusal) else Choice(type, condition, yes, no)


def _type_of_either(yes: Typed, no: Typed) -> CType:
    if VOID in (yes.type, no.type):
        return VOID
    if isinstance(yes.type, Number) and isinstance(no.type, Number):
        return common_type(yes, no)
    pointers = [side.type for side in (yes, no) if isinstance(side.type, Pointer) and not _is_null(side)]
    if len(pointers) < 2:
        return pointers[0] if pointers else no.type if isinstance(yes.type, Number) else yes.type
    first, second = pointers
    return Pointer(first.target if are_compatible(first.target, second.target) else VOID, first.const or second.const)


def _is_null(typed: Typed) -> bool:
    is_untyped = isinstance(typed.type, Pointer) and typed.type.target is VOID
    return is_untyped and isinstance(typed, Constant) and not typed.value


def size_of(type: CType) -> int:
    """As in GNU C, that of void and of a function is 1."""
    return 1 if type is VOID or type.is_function else type.size


# Places


def address_of(typed: Typed) -> Typed:
    if isinstance(typed, Argument):
        raise ValueError(f"it takes the address of argument {typed.position + 1}, which must be a ctypes object")
    if not isinstance(typed, Place):
        raise ValueError("it takes the address of what is not stored anywhere")
    pointer = Pointer(typed.type, typed.const)
    if isinstance(typed, Dereference):
        if typed.width or (typed.is_swapped and not isinstance(typed.type, Record)):
            return Refusal(pointer, "it takes the address of a bit-field, or of numbers in the other byte order")
        return converted(typed.address, pointer)
    if isinstance(typed, Variable):
        typed.is_addressed = True
    return Address(pointer, typed)


class UntypedNullError(ValueError):
    """A macro looks at what None points to. That is no error in a branch which NULL does not take."""


def pointee(typed: Typed) -> Typed:
    """C's `*`."""
    pointer = value_of(typed)
    if isinstance(pointer, NullArgument):
        raise UntypedNullError(f"it dereferences argument {pointer.position + 1}, which is NULL")
    if not isinstance(pointer.type, Pointer):
        raise ValueError(f"expected a pointer, not {pointer.type}")
    return Dereference(pointer.type.target, pointer.type.const, pointer)


def member(record: Typed, placed: Placed) -> Dereference:
    type = placed.member.type
    place = part_of(record if isinstance(record, Place) else stored(record), placed.offset, type)
    place.is_swapped = placed.is_swapped and not isinstance(type, (Pointer, Record))
    place.alignment = 1 if placed.member.packed else placed.member.alignment or placed.member.natural_alignment
    if placed.member.bits:
        place.shift, place.width = placed.bit_offset % 8, placed.member.bits
    return place


def part_of(whole: Place, offset: int, type: CType) -> Dereference:
    pointer = Pointer(type, whole.const)
    return Dereference(type, whole.const, moved(address_of(whole), Constant(OFFSET, offset), pointer))


def stored(value: Typed) -> Place:
    """A value, put where it has an address."""
    copy = Variable(value.type)
    return place_after(Assign(copy, value), copy)


def place_after(step: Typed, place: Place) -> Place:
    return Dereference(place.type, place.const, Steps(step, address_of(place)))


def once(value: Typed) -> tuple[Typed, Typed]:
    """A step that computes a value, and what stands for that value afterwards."""
    if isinstance(value, (Constant, Argument, Address)):
        return NOTHING, value
    copy = Variable(value.type)
    return Assign(copy, value), copy


def assignable(typed: Typed) -> Place:
    if isinstance(typed, Argument):
        raise ValueError(f"it assigns to argument {typed.position + 1}, which must be a ctypes object")
    if not isinstance(typed, Place) or isinstance(typed, Text) or isinstance(typed.type, (Array, Signature)):
        raise ValueError("it assigns to what is not a variable")
    if typed.const:
        raise ValueError(f"it assigns to a {typed.type.spelled(const=True)}")
    return typed


def assigned(place: Place, value: Typed) -> Typed:
    assignment = Assign(place, converted(value, place.type))
    assignment.type = value_of(place).type  # which differs for a bit-field
    return assignment


def updated(typed: Typed, symbol: str, operand: Typed, gives_old_value: bool = False) -> Typed:
    """`+=` and its like, and `++`. The place is found once, and read after the operand is computed."""
    place = assignable(typed)
    locate: Typed = NOTHING
    if isinstance(place, Dereference):
        original, (locate, address) = place, once(place.address)
        place = Dereference(place.type, place.const, address)
        place.shift, place.width, place.is_swapped = original.shift, original.width, original.is_swapped
    if not gives_old_value:
        return Steps(locate, assigned(place, binary(symbol, place, operand)))
    read, old = once(value_of(place))
    return Steps(locate, read, assigned(place, binary(symbol, old, operand)), old)
