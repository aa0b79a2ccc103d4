"""Structures, unions and arrays."""

from __future__ import annotations

import ctypes
import re

from pyrtmod.cabi.types.base import CType
from pyrtmod.guards.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.cabi.calls import Arguments

_layout_lock = ForkSafeLock()


class Record(CType):
    """A struct or a union. It is opaque until it has a `ctype`.

    `layout` makes that on first need, and is asked again for as long as it gives None. If the
    record points to itself, `layout` must set `ctype` before it fills in the fields.
    """

    fields: Sequence[tuple[str, CType]] = ()  # as C text gave them; a user's class has its own
    _ctype: Any

    def __init__(
        self, name: str, ctype: Any = None, layout: Callable[[], Any] | None = None
    ) -> None:
        super().__init__(name, ctype)
        self._layout = layout
        self._opaque_class: Any = None

    @property
    def ctype(self) -> Any:
        if self._layout is not None:
            with _layout_lock.held():
                if self._ctype is None and self._layout is not None:
                    try:
                        self._ctype = self._layout()
                    except BaseException:
                        self._ctype = None  # it may be half made
                        raise
                    if self._ctype is not None:
                        self._layout = None
        return self._ctype

    @ctype.setter
    def ctype(self, ctype: Any) -> None:
        self._ctype = ctype

    def as_ctypes(self) -> Any:
        """For an opaque record, a class without fields that only pointers are made of."""
        with _layout_lock.held():
            if self.ctype is None and self._opaque_class is None:
                self._opaque_class = type(self.name.split()[-1], (ctypes.Structure,), {})
            return self.ctype or self._opaque_class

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

    def as_ctypes(self) -> Any:
        element = self.element.as_ctypes()
        return element and element * self.length


def _bare_format(format: str) -> str:
    """A record's format without names and padding, in the spelling that NumPy and ctypes share."""
    bare = re.sub(r"\((\d+)\)c", r"\1s", re.sub(r":[^:]*:|[@=<]|\d*x", "", format))
    long = "qQ" if ctypes.sizeof(ctypes.c_long) == 8 else "iI"
    return bare.translate(str.maketrans("lLP", long + "Q"))
