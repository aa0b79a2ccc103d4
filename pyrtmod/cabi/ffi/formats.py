"""The types of the arguments that a printf or scanf format asks for."""

from __future__ import annotations

import functools
import re

from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.standard import CHAR, DOUBLE, FLOAT, INT, INTEGERS, LONG_DOUBLE, WCHAR, integer_of_size

_LENGTH = r"(?P<length>hh|h|ll|l|L|q|j|z|Z|t|I64|I32|)"
_PRINTF = re.compile(
    rf"%(?:(?P<position>\d+)\$)?(?:[-+ #0']|I(?!32|64))*(?P<width>\*(?:\d+\$)?|\d*)"
    rf"(?:\.(?P<precision>\*(?:\d+\$)?|\d*))?{_LENGTH}(?P<letter>.?)",
    re.DOTALL,
)
_SCANF = re.compile(
    rf"%(?:(?P<position>\d+)\$)?(?P<skips>\*?)'?(?P<width>\d*)(?P<allocates>m?){_LENGTH}(?P<letter>\[\^?.[^]]*]|.?)",
    re.DOTALL,
)
_INTEGERS = {
    "hh": "signed char", "h": "short", "": "int", "l": "long", "ll": "long long", "q": "long long", "L": "long long",
    "j": "intmax_t", "z": "ssize_t", "Z": "ssize_t", "t": "ptrdiff_t", "I64": "int64_t", "I32": "int32_t",
}  # fmt: skip


class Expected:
    """One argument: its `type`, and the `directive` that asks for it.

    An integer with `either_sign` is only looked at as bits. Text must have `length` elements if C
    writes it. If C reads it, it must end in a NUL unless it `is_limited`.
    """

    def __init__(
        self, type: CType, directive: str, either_sign: bool = False, length: int = 0, is_limited: bool = False
    ) -> None:
        self.type = type
        self.directive = directive
        self.either_sign = either_sign
        self.length = length
        self.is_limited = is_limited


@functools.lru_cache(256)
def expected_by(archetype: str, format: str) -> dict[int, Expected]:
    """By their positions among the extra arguments, up to the first directive that is a library's own."""
    found: dict[int, Expected] = {}
    is_printf = "printf" in archetype
    for match in (_PRINTF if is_printf else _SCANF).finditer(format):
        if match["letter"] == "%" or (is_printf and match["letter"] == "m") or (not is_printf and match["skips"]):
            continue
        if (expected := (_printed if is_printf else _scanned)(match)) is None:
            break
        stars = [part for part in (match["width"], is_printf and match["precision"]) if part and part[0] == "*"]
        for star in stars:
            found[int(star[1:-1]) - 1 if star[1:] else len(found)] = Expected(INT, f"the * of {match[0]}")
        found[int(match["position"]) - 1 if match["position"] else len(found)] = expected
    return found


def _printed(match: re.Match[str]) -> Expected | None:
    directive, length, letter = match[0], match["length"], match["letter"]
    is_wide = length == "l" or letter in ("C", "S")
    if not letter:
        return None
    if letter in "diouxXbB":
        type = INT if length in ("hh", "h") else INTEGERS[_INTEGERS[length]]
        return Expected(type, directive, either_sign=letter not in "di")
    if letter in "aAeEfFgG":
        return Expected(LONG_DOUBLE if length == "L" else DOUBLE, directive)
    if letter in "cC":
        return Expected(WCHAR if is_wide else CHAR, directive)
    if letter in "sS":
        return Expected(Pointer(WCHAR if is_wide else CHAR, True), directive, is_limited=match["precision"] is not None)
    if letter == "n":
        return Expected(Pointer(INTEGERS[_INTEGERS[length]]), directive, either_sign=True, length=1)
    return Expected(Pointer(VOID, True), directive) if letter == "p" else None


def _scanned(match: re.Match[str]) -> Expected | None:
    directive, length, letter = match[0], match["length"], match["letter"][:1]
    if not letter:
        return None
    if letter in "diouxXbn":
        type = integer_of_size(INTEGERS[_INTEGERS[length]].size, letter in "din")
        return Expected(Pointer(type), directive, either_sign=True, length=1)
    if letter in "aAeEfFgG":
        return Expected(Pointer({"l": DOUBLE, "L": LONG_DOUBLE}.get(length, FLOAT)), directive, length=1)
    if letter in "csCS[":
        text = Pointer(WCHAR if length == "l" or letter in "CS" else CHAR)
        if match["allocates"]:
            return Expected(Pointer(text), directive, length=1)
        width = int(match["width"] or 0)
        return Expected(text, directive, length=max(width, 1) if letter in "cC" else width + 1)
    return Expected(Pointer(Pointer(VOID)), directive, length=1) if letter == "p" else None
