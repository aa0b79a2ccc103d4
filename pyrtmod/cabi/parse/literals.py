"""C's numbers, characters and strings."""

from __future__ import annotations

import ctypes
import re

from pyrtmod.cabi.parse.arithmetic import DOUBLE, INT, INTEGERS, Value, converted, integer
from pyrtmod.cabi.standard_types import STANDARD_TYPES
from pyrtmod.cabi.types import Array

_INTEGER = r"(?i)(0x[\da-f]+|0b[01]+|\d+)(u?(?:l{0,2}|i64|i32|i16|i8)u?)"
_FLOAT = r"(?i)(0x[\da-f.]+p[-+]?\d+|[\d.]+(?:e[-+]?\d+)?)(f|f32|l|f64x?|f32x|f128|)"
_ESCAPE = r"\\(?:([0-7]{1,3})|x([\da-fA-F]+)|u([\da-fA-F]{4})|U([\da-fA-F]{8})|(.))"
_SIMPLE_ESCAPES = dict(zip("abefnrtv", "\a\b\x1b\f\n\r\t\v", strict=True))
_WIDE_TYPES = {"L": "wchar_t", "u": "char16_t", "U": "char32_t"}
_FLOAT_SUFFIXES = {"f": "float", "f32": "float", "l": "long double", "f64x": "long double"}
_MAX_DIGITS = 1000


def number(token: str) -> Value:
    text = token.replace("'", "")[:_MAX_DIGITS]
    if match := re.fullmatch(_INTEGER, text):
        digits, suffix = match[1], match[2].lower()
        longs = 2 if "64" in suffix else suffix.count("l")
        types, is_decimal = INTEGERS[2 * longs :], digits[0] != "0"
        if "u" in suffix:
            types = types[1::2]
        elif is_decimal:
            types = [*types[::2], types[-1]]
        return integer(int(digits, 8 if digits.isdecimal() and not is_decimal else 0), types)
    if match := re.fullmatch(_FLOAT, text):
        real = float.fromhex(match[1]) if "x" in match[1].lower() else float(match[1])
        type = STANDARD_TYPES[_FLOAT_SUFFIXES.get(match[2].lower(), "double")]
        return converted(Value(real, DOUBLE), type)
    raise ValueError(f"{token!r} is not a number that can be used")


def character(token: str) -> Value:
    prefix, codes = _decoded(token)
    if prefix in _WIDE_TYPES:
        return Value(codes[-1] if codes else 0, STANDARD_TYPES[_WIDE_TYPES[prefix]])
    value = Value(int.from_bytes(bytes(codes[-ctypes.sizeof(INT.ctype) :]), "big"), INTEGERS[1])
    return converted(converted(value, STANDARD_TYPES["char"]) if len(codes) == 1 else value, INT)


def string(tokens: list[str]) -> Value:
    """Adjacent literals as one: bytes, as a `const char *` result is, or str if they are wide."""
    parts = [_decoded(token) for token in tokens]
    codes = [code for _, part in parts for code in part]
    for prefix, _ in parts:
        if prefix in _WIDE_TYPES:
            element = STANDARD_TYPES[_WIDE_TYPES[prefix]]
            return Value("".join(map(chr, codes)), Array(element, len(codes) + 1))
    return Value(bytes(codes), Array(STANDARD_TYPES["char"], len(codes) + 1))


def _decoded(token: str) -> tuple[str, list[int]]:
    """A literal's prefix, and its bytes or wide characters."""
    prefix, _, body = token[:-1].partition(token[-1])

    def codes_of(text: str) -> list[int]:
        return list(
            map(ord, text) if prefix in _WIDE_TYPES else text.encode("utf-8", "surrogateescape")
        )

    codes, position = [], 0
    for escape in re.finditer(_ESCAPE, body):
        octal, hexadecimal, short, long, other = escape.groups()
        codes += codes_of(body[position : escape.start()])
        if octal or hexadecimal:
            codes.append(int(octal, 8) if octal else int(hexadecimal[-8:], 16))
        else:
            codes += codes_of(_SIMPLE_ESCAPES.get(other, other) or chr(int(short or long, 16)))
        position = escape.end()
    return prefix, codes + codes_of(body[position:])
