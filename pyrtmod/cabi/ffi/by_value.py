"""What structures and complex numbers share: they are passed and returned as a block of bytes."""

from __future__ import annotations

import ctypes
import functools

from pyrtmod.cabi.ffi.conversion import Conversion
from pyrtmod.cabi.ffi.registers import stand_in_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.cabi.types.records import Record
    from pyrtmod.cabi.types.scalars import Complex


class ByValue(Conversion):
    type: Record | Complex

    @functools.cached_property
    def stand_in(self) -> Any:
        """The class that ctypes is given in place of its own."""
        return stand_in_for(self.type) or self.cls

    @property
    def raw_class(self) -> Any:
        return getattr(self.stand_in, "returned_as", None) or self.stand_in

    @property
    def raw_argument_class(self) -> Any:
        return self.stand_in

    @property
    def storage(self) -> Any:
        return self.cls

    def why_not_passable(self) -> str | None:
        if reason := self.type.why_not_passable():
            return reason
        try:
            return None if self.stand_in else "it has no class"
        except ValueError as shape:
            return (
                f"{self.type} is {shape}, which ctypes cannot pass by value on this platform; "
                "call it through a C function that takes a pointer"
            )


def recast(value: Any, cls: Any) -> Any:
    """A `cls` with the bytes of `value`, and zeros where those run out."""
    return cls.from_buffer_copy(bytes(memoryview(value)).ljust(ctypes.sizeof(cls), b"\0"))
