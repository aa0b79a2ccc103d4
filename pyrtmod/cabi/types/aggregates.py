"""Structures, unions and arrays."""

from __future__ import annotations

import ctypes
import functools
import re

from pyrtmod.cabi.types.base import CType, holds_pointers
from pyrtmod.guards.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.cabi.calls import Arguments
    from pyrtmod.cabi.types.base import Naming
    from pyrtmod.cabi.types.placement import StandIns
    from pyrtmod.dso.library import Lease

layout_lock = ForkSafeLock()


class Composite(CType):
    """What travels by value as a structure does."""

    @functools.cached_property
    def stand_ins(self) -> StandIns:
        from pyrtmod.cabi.types.placement import stand_ins_for

        return stand_ins_for(self.ctype)

    def result_ctype(self) -> Any:
        return self.stand_ins.result

    def argument_ctype(self) -> Any:
        return self.stand_ins.argument

    def from_c(self, raw: Any) -> Any:
        return self.ctype.from_buffer_copy(bytes(raw).ljust(ctypes.sizeof(self.ctype), b"\0"))

    def result_reader(self, lease: Lease | None) -> Callable[[Any], Any]:
        return self.from_c


class Record(Composite):
    """A struct or a union. It is opaque until it has a `ctype`.

    `layout` makes that on first need, and is asked again for as long as it gives None or raises
    ValueError, whose text is then the `problem`. If the record points to itself, `layout` must set
    `ctype` before it fills in the fields.
    """

    fields: Sequence[tuple[str, CType]] = ()  # as C text gave them; a user's class has its own
    problem: str | None = None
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
            with layout_lock.held():
                if self._ctype is None and self._layout is not None:
                    self._lay_out(self._layout)
        return self._ctype

    @ctype.setter
    def ctype(self, ctype: Any) -> None:
        self._ctype = ctype

    def _lay_out(self, layout: Callable[[], Any]) -> None:
        ctype = self.problem = None
        try:
            ctype = layout()
        except ValueError as error:
            self.problem = str(error)
        finally:
            self._ctype = ctype  # never one that is half made
        if ctype is not None:
            self._layout = None

    def as_ctypes(self) -> Any:
        """For an opaque record, a class without fields that only pointers are made of."""
        with layout_lock.held():
            if self.ctype is None and self._opaque_class is None:
                self._opaque_class = _opaque_class_for(self.name, self.problem)
            return self.ctype or self._opaque_class

    def is_class(self, given: Any) -> bool:
        """As in C, a record of the same name from another header or module is the same type."""
        own = self.as_ctypes()
        if issubclass(given, own) or given is self._opaque_class:
            return True
        if not issubclass(given, (ctypes.Structure, ctypes.Union)):
            return False
        sizes = ctypes.sizeof(given), ctypes.sizeof(own)
        return given.__name__ == own.__name__ and (sizes[0] == sizes[1] or 0 in sizes)

    def annotation(self, result: bool = False, name_of: Naming | None = None) -> str:
        return name_of(self) if name_of else self.name.split()[-1]

    def why_not_passable(self) -> str | None:
        if self.ctype is None:
            return (
                self.problem
                or f"{self.name} is passed by value, so types= or define() must give its layout"
            )
        try:
            self.result_ctype()
        except ValueError as shape:
            return (
                f"{self.name} is {shape}, which ctypes cannot pass by value on this platform; "
                "call it through a C function that takes a pointer"
            )
        return None

    def holds_pointers(self) -> bool:
        return self.ctype is not None and holds_pointers(self.ctype)

    def check(self, value: Any) -> Any:
        if not isinstance(value, self.ctype):
            raise TypeError(f"expected a {self.ctype.__name__}, not {type(value).__name__}")
        return value

    def to_c(self, value: Any, call: Arguments) -> Any:
        call.passes_records = True
        return self.stand_ins.argument.from_buffer(self.check(value))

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
        element = self.element.element_ctype()
        return element and element * self.length


class _OpaqueType(type(ctypes.Structure)):  # type: ignore[misc]
    """An instance or an array would have no room for what C writes to it."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError(cls.refusal)

    __mul__ = __rmul__ = __call__


def _opaque_class_for(name: str, problem: str | None) -> Any:
    reason = problem or "its layout is not known"
    refusal = f"a {name} cannot be made, only pointed to: {reason}"
    return _OpaqueType(name.split()[-1], (ctypes.Structure,), {"refusal": refusal})


def _bare_format(format: str) -> str:
    """A record's format without names and padding, in the spelling that NumPy and ctypes share."""
    bare = re.sub(r"\((\d+)\)c", r"\1s", re.sub(r":[^:]*:|[@=<]|\d*x", "", format))
    long = "qQ" if ctypes.sizeof(ctypes.c_long) == 8 else "iI"
    return bare.translate(str.maketrans("lLP", long + "Q"))
