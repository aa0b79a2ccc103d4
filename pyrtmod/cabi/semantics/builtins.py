"""The compiler's own functions, such as `__builtin_clz`."""

from __future__ import annotations

import ctypes
import functools
import math
import operator
import sys

from pyrtmod.cabi.semantics import operations
from pyrtmod.cabi.semantics.operations import assigned, binary, choice, converted, once, pointee, value_of
from pyrtmod.cabi.semantics.typed import Allocate, Builtin, Constant, Steps, Typed
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.scalars import Float, Integer
from pyrtmod.cabi.types.standard import BOOL, DOUBLE, FLOAT, INT, INTEGERS, LONG_DOUBLE, SIZE, integer_of_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, NoReturn

    # Takes a call's arguments and gives its tree. It raises TypeError for the wrong number of them.
    Expansion = Callable[..., Typed]

NULL_PAGE = 4096  # no system maps the addresses below this
_MEMORY = Pointer(VOID)
_EXACT = Integer("an integer of any size", 40, True)  # it holds any product of two others
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}


def not_null(address: int) -> int:
    if address < NULL_PAGE:
        raise ValueError("NULL pointer access")
    return address


def _copy(target: int, source: int, size: int) -> int:
    if size:
        ctypes.memmove(not_null(target), not_null(source), size)
    return target


def _fill(target: int, byte: int, size: int) -> int:
    if size:
        ctypes.memset(not_null(target), byte, size)
    return target


# Of the builtins on memory, whose last argument is a size: whether each pointer before that is written to.
POINTERS_WRITTEN: dict[Callable[..., Any], tuple[bool, ...]] = {_copy: (True, False), _fill: (True,)}


def stop(reason: str) -> NoReturn:
    raise RuntimeError(f"the C code reached {reason}")


def _zeros(name: str, count: Callable[[int], int], number: int) -> int:
    if not number:
        raise ArithmeticError(f"{name} is not defined for 0")
    return count(number)


def _trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1


def _typed(result: CType, parameters: list[CType], function: Callable[..., Any], is_pure: bool = True) -> Expansion:
    def expand(*arguments: Typed) -> Typed:
        if len(arguments) != len(parameters):
            raise TypeError
        values = list(map(converted, arguments, parameters))
        return operations.builtin(result, function, values) if is_pure else Builtin(result, function, values)

    return expand


def _on_bits(suffix: str, base: str) -> dict[str, Expansion]:
    signed, unsigned = INTEGERS[base], INTEGERS[f"unsigned {base}"]
    width = 8 * signed.size
    return {
        f"clz{suffix}": _typed(INT, [unsigned], functools.partial(_zeros, "clz", lambda n: width - n.bit_length())),
        f"ctz{suffix}": _typed(INT, [unsigned], functools.partial(_zeros, "ctz", _trailing_zeros)),
        f"ffs{suffix}": _typed(INT, [unsigned], lambda n: _trailing_zeros(n) + 1),
        f"clrsb{suffix}": _typed(INT, [signed], lambda n: width - 1 - max(n, ~n).bit_length()),
        f"popcount{suffix}": _typed(INT, [unsigned], int.bit_count),
        f"parity{suffix}": _typed(INT, [unsigned], lambda n: n.bit_count() & 1),
        f"{suffix}abs": _typed(signed, [signed], lambda n: signed.wrapped(abs(n))),
        **{
            f"{sign}{name}{suffix}_overflow": functools.partial(_overflow_in, type, symbol)
            for sign, type in (("s", signed), ("u", unsigned))
            for name, symbol in _ARITHMETIC.items()
        },
    }


def _swapped(size: int, number: int) -> int:
    return int.from_bytes(number.to_bytes(size, "big"), "little")


def _overflow(symbol: str, left: Typed, right: Typed, result: Typed) -> Typed:
    compute, exact = once(binary(symbol, converted(left, _EXACT), converted(right, _EXACT)))
    place = operations.assignable(pointee(result))
    return Steps(compute, converted(binary("!=", assigned(place, exact), exact), BOOL))


def _overflow_in(type: Integer, symbol: str, left: Typed, right: Typed, result: Typed) -> Typed:
    return _overflow(symbol, converted(left, type), converted(right, type), converted(result, Pointer(type)))


def _would_overflow(symbol: str, left: Typed, right: Typed, example: Typed) -> Typed:
    compute, exact = once(binary(symbol, converted(left, _EXACT), converted(right, _EXACT)))
    differs = converted(binary("!=", converted(exact, value_of(example).type), exact), BOOL)
    return Steps(compute, differs) if not isinstance(differs, Constant) else differs


def _on_floats(suffix: str, type: Float) -> dict[str, Expansion]:
    return {
        f"inf{suffix}": lambda: Constant(type, math.inf),
        f"huge_val{suffix}": lambda: Constant(type, math.inf),
        f"nan{suffix}": lambda payload: Constant(type, math.nan),
        f"fabs{suffix}": _typed(type, [type], math.fabs),
        f"copysign{suffix}": _typed(type, [type, type], math.copysign),
    }


def _is_normal(number: Typed) -> Typed:
    least = 2.0**-126 if number.type is FLOAT else sys.float_info.min
    return _test(lambda x: least <= abs(x) < math.inf, 1)(number)


def _classify(nan: Typed, infinite: Typed, normal: Typed, subnormal: Typed, zero: Typed, number: Typed) -> Typed:
    compute, value = once(value_of(number))
    kind = choice(binary("==", value, Constant(INT, 0)), zero, subnormal)
    for test, answer in ((_is_normal, normal), (_test(math.isinf, 1), infinite), (_test(math.isnan, 1), nan)):
        kind = choice(test(value), answer, kind)
    return kind if isinstance(kind, Constant) else Steps(compute, kind)


def _test(function: Callable[..., Any], count: int) -> Expansion:
    return _typed(INT, [DOUBLE] * count, lambda *numbers: int(function(*numbers)))


def _expansions() -> Iterator[tuple[str, Expansion]]:
    for suffix, base in (("", "int"), ("l", "long"), ("ll", "long long")):
        yield from _on_bits(suffix, base).items()
    for size in (2, 4, 8):
        type = integer_of_size(size, False)
        yield f"bswap{8 * size}", _typed(type, [type], functools.partial(_swapped, size))
    for name, symbol in _ARITHMETIC.items():
        yield f"{name}_overflow", functools.partial(_overflow, symbol)
        yield f"{name}_overflow_p", functools.partial(_would_overflow, symbol)
    for suffix, real in (("f", FLOAT), ("", DOUBLE), ("l", LONG_DOUBLE), ("f32", FLOAT), ("f64", DOUBLE)):
        yield from _on_floats(suffix, real).items()
    comparisons = {
        "isgreater": operator.gt, "isgreaterequal": operator.ge, "isless": operator.lt, "islessequal": operator.le,
        "islessgreater": lambda a, b: a < b or a > b, "isunordered": lambda a, b: math.isnan(a) or math.isnan(b),
    }  # fmt: skip
    yield from ((name, _test(function, 2)) for name, function in comparisons.items())


# By name, less its `__builtin_`.
BUILTINS: dict[str, Expansion] = {
    **dict(_expansions()),
    "isnan": _test(math.isnan, 1),
    "isinf": _test(math.isinf, 1),
    "isfinite": _test(math.isfinite, 1),
    "fpclassify": _classify,
    "isnormal": _is_normal,
    "isinf_sign": _test(lambda x: math.copysign(math.isinf(x), x), 1),
    "signbit": _test(lambda x: math.copysign(1, x) < 0, 1),
    "expect": lambda value, expected: converted(value, INTEGERS["long"]),
    "expect_with_probability": lambda value, expected, probability: converted(value, INTEGERS["long"]),
    "constant_p": lambda value: Constant(INT, int(isinstance(value, Constant))),
    "choose_expr": lambda condition, yes, no: yes if condition.as_integer() else no,
    "assume_aligned": lambda pointer, *alignment: converted(pointer, _MEMORY),
    "prefetch": lambda pointer, *hints: converted(pointer, VOID),
    # The answers for an object of which nothing is known.
    "object_size": lambda pointer, kind: Constant(SIZE, 0 if kind.as_integer() & 2 else SIZE.high),
    "dynamic_object_size": lambda pointer, kind: Constant(SIZE, 0 if kind.as_integer() & 2 else SIZE.high),
    "alloca": lambda size: Allocate(_MEMORY, converted(size, SIZE)),
    "memcpy": _typed(_MEMORY, [_MEMORY, _MEMORY, SIZE], _copy, is_pure=False),
    "memmove": _typed(_MEMORY, [_MEMORY, _MEMORY, SIZE], _copy, is_pure=False),
    "memset": _typed(_MEMORY, [_MEMORY, INT, SIZE], _fill, is_pure=False),
    "trap": _typed(VOID, [], functools.partial(stop, "__builtin_trap()"), is_pure=False),
    "unreachable": _typed(VOID, [], functools.partial(stop, "__builtin_unreachable()"), is_pure=False),
}
