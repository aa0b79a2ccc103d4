"""C's arithmetic on Python's numbers, where the two differ. Folding and translated code both use it."""

from __future__ import annotations

import math
from ctypes import c_float

_DOUBLE_BITS = 53


def quotient(a: int, b: int) -> int:
    """Rounded toward zero."""
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def remainder(a: int, b: int) -> int:
    return a - quotient(a, b) * b


def ratio(a: float, b: float) -> float:
    """Of floats, for which division by zero is defined."""
    return a / b if b else a * math.copysign(math.inf, b)


def single(number: float) -> float:
    """The nearest `float`."""
    return c_float(number).value


def single_of_integer(number: int) -> float:
    """Rounding to a double first could round twice, so the bits that it would lose are kept as one."""
    size = abs(number)
    if (extra := size.bit_length() - _DOUBLE_BITS) > 0:
        size = (size >> extra | bool(size % (1 << extra))) << extra
    return single(-size if number < 0 else size)


def exactly(number: int) -> float:
    """As a `long double` would hold it, which a Python float can only up to 53 bits."""
    if float(number) != number:
        raise OverflowError(f"{number} needs the precision of a long double, which Python lacks")
    return float(number)


def truncated(number: float, low: int, high: int) -> int:
    """Beyond these limits C does not define the result, and processors differ."""
    if not low - 1 < number < high + 1:
        raise OverflowError(f"{number} is out of range for the integer that it is converted to")
    return int(number)
