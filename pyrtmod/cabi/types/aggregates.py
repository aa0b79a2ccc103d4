"""Structures, unions and arrays."""

from __future__ import annotations

import ctypes
import re

from pyrtmod.cabi.types.base import CType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pyrtmod.cabi.calls import Arguments


class Record(CType):
    """A struct or a union. It is opaque until it has a `ctype`."""

    fields: Sequence[tuple[str, CType]] = ()  # as C text gave them; a user's class has its own

    def why_not_passable(self) -> str | None:
        if self.ctype is None:
            return f"{self.name} is passed by value, so types= must give its layout"
        is_union = issubclass(self.ctype, ctypes.Union)
        return "ctypes cannot pass a union by value" if is_union else None

    def check(self, value: Any) -> Any:
        if not isinstance(value, self.ctype):
            raise TypeError(f"expected a {self.ctype.__name__}, not {type(value).__name__}")
        return value

    def to_c(self, value: Any, call: Arguments) -> Any:
        return self.check(value)

    def accepts_ctypes(self, given: Any) -> bool:
        return self.ctype is None or issubclass(given, self.ctype)

    def accepts_buffer(self, letters: str, itemsize: int) -> bool:
        if self.ctype is None:
            return super().accepts_buffer(letters, itemsize)
        if itemsize != ctypes.sizeof(self.ctype) or letters[0] != "T":
            return False
        own = memoryview(self.ctype()).format  # just "B" where ctypes cannot describe it
        return own == "B" or _bare_format(own) == _bare_format(letters)


class Array(CType):
    """`length` is 0 if it is not known. Calls see only the pointer that it decays to."""

    def __init__(self, element: CType, length: int) -> None:
        super().__init__(f"{element}[{length or ''}]")
        self.element = element
        self.length = length


def _bare_format(format: str) -> str:
    """A record's format without names and padding, in the spelling that NumPy and ctypes share."""
    bare = re.sub(r"\((\d+)\)c", r"\1s", re.sub(r":[^:]*:|[@=<]|\d*x", "", format))
    long = "qQ" if ctypes.sizeof(ctypes.c_long) == 8 else "iI"
    return bare.translate(str.maketrans("lLP", long + "Q"))
