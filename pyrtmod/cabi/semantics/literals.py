"""The types and values of numbers, characters and strings."""

from __future__ import annotations

import math

from pyrtmod.cabi.semantics.arithmetic import single
from pyrtmod.cabi.semantics.typed import Constant, Text
from pyrtmod.cabi.types.pointers import Array
from pyrtmod.cabi.types.scalars import Integer
from pyrtmod.cabi.types.standard import CHAR, DOUBLE, FLOAT, INT, INTEGERS, LONG_DOUBLE, WCHAR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_RANKED = [INTEGERS[f"{sign}{name}"] for name in ("int", "long", "long long") for sign in ("", "unsigned ")]
_LONGS = {"": 0, "l": 1, "ll": 2, "i8": 0, "i16": 0, "i32": 0, "i64": 2}  # by suffix
_FLOAT_SUFFIXES = {
    "f128": LONG_DOUBLE, "f64x": LONG_DOUBLE, "f32x": DOUBLE, "f64": DOUBLE, "f32": FLOAT, "f": FLOAT,
    "l": LONG_DOUBLE, "": DOUBLE,
}  # fmt: skip
_SIMPLE_ESCAPES = dict(zip("abefnrtv", "\a\b\x1b\f\n\r\t\v", strict=True))
_WIDE_TYPES = {"L": WCHAR, "u": INTEGERS["char16_t"], "U": INTEGERS["char32_t"]}
_OCTAL, _HEXADECIMAL = "01234567", "0123456789abcdefABCDEF"
_MAX_DIGITS = 1000


def literal(tokens: Sequence[str]) -> Constant | Text:
    """Raises ValueError."""
    if tokens[0].endswith('"'):
        return _string(tokens)
    try:
        return _character(tokens[0]) if tokens[0].endswith("'") else _number(tokens[0][:_MAX_DIGITS].lower())
    except (ValueError, KeyError, OverflowError):
        raise ValueError(f"{tokens[0][:80]!r} is not a number, or not one that Python can hold") from None


def type_of_integer(number: int) -> Integer:
    """That of the decimal literal that spells it. Raises OverflowError if there is none."""
    return _first_that_holds(number, [*_RANKED[::2], _RANKED[-1]])


def text_of(content: bytes) -> Text:
    return Text(Array(CHAR, len(content) + 1), list(content))


def _first_that_holds(number: int, types: list[Integer]) -> Integer:
    for type in types:
        if type.low <= number <= type.high:
            return type
    raise OverflowError("the number does not fit in 64 bits")


def _number(text: str) -> Constant:
    is_hexadecimal = text.startswith("0x")
    if "_" in text or not text.isascii():  # which Python would accept
        raise ValueError(text)
    if "." in text or ("p" if is_hexadecimal else "e") in text:
        suffix = next(suffix for suffix in _FLOAT_SUFFIXES if text.endswith(suffix))
        digits, type = text.removesuffix(suffix), _FLOAT_SUFFIXES[suffix]
        number = float.fromhex(digits) if is_hexadecimal else float(digits)
        is_zero = not digits.removeprefix("0x").partition("p" if is_hexadecimal else "e")[0].strip("0.")
        if type.size > DOUBLE.size and (math.isinf(number) or (number == 0) != is_zero):
            raise OverflowError  # it is beyond a Python float
        return Constant(type, single(number) if type is FLOAT else number)
    digits = text.partition("i")[0].rstrip("ul")
    suffix, is_decimal = text[len(digits) :], text[0] != "0"
    types = _RANKED[2 * _LONGS[suffix.replace("u", "", 1)] :]
    if "u" in suffix:
        types = types[1::2]
    elif is_decimal:
        types = [*types[::2], types[-1]]
    value = int(digits, 8 if digits.isdecimal() and not is_decimal else 0)
    return Constant(_first_that_holds(value, types), value)


def _character(token: str) -> Constant:
    prefix, _, body = token[:-1].partition("'")
    if type := _WIDE_TYPES.get(prefix):
        return Constant(type, type.wrapped(([0, *_codes(body, type)])[-1]))
    codes = _codes(body, CHAR)
    number = int.from_bytes(bytes(codes), "big")
    return Constant(INT, (CHAR if len(codes) == 1 else INT).wrapped(number))


def _string(tokens: Sequence[str]) -> Text:
    """Adjacent literals as one, which is wide if any of them is."""
    parts = [token[:-1].partition('"') for token in tokens]
    element = next((_WIDE_TYPES[prefix] for prefix, _, _ in parts if prefix in _WIDE_TYPES), CHAR)
    codes = [code for _, _, body in parts for code in _codes(body, element)]
    return Text(Array(element, len(codes) + 1), codes)


def _codes(body: str, element: Integer) -> list[int]:
    """The elements that the inside of a literal stands for, as unsigned numbers."""
    codes: list[int] = []
    start = 0
    while (backslash := body.find("\\", start)) >= 0:
        codes += _encoded(body[start:backslash], element)
        letter, start = body[backslash + 1 : backslash + 2], backslash + 2
        if letter == "x" or letter in _OCTAL:
            first = start if letter == "x" else start - 1
            digits, base, limit = (_HEXADECIMAL, 16, len(body)) if letter == "x" else (_OCTAL, 8, first + 3)
            while start < min(limit, len(body)) and body[start] in digits:
                start += 1
            codes.append(int(body[first:start], base) % (1 << 8 * element.size))
        elif letter in "uU":
            first, start = start, start + (4 if letter == "u" else 8)
            codes += _encoded(chr(int(body[first:start], 16)), element)
        else:
            codes += _encoded(_SIMPLE_ESCAPES.get(letter, letter), element)
    return codes + _encoded(body[start:], element)


def _encoded(text: str, element: Integer) -> list[int]:
    if element.size == 1:
        return list(text.encode("utf-8", "surrogateescape"))
    if element.size == 2:
        return list(memoryview(text.encode("utf-16", "surrogatepass")).cast("H"))[1:]  # less the byte-order mark
    return list(map(ord, text))
