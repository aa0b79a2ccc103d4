"""A library's variables."""

from __future__ import annotations

import ctypes

from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.ffi.keep_alive import window
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.pointers import Array
from pyrtmod.cabi.types.scalars import Char

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.dso.library import LibraryHandle


class Variable:
    """The one at `address`. Views of it keep the `library_handle` alive. Raises ValueError if its type has no size."""

    def __init__(self, type: CType, address: int, library_handle: LibraryHandle | None, const: bool) -> None:
        is_open_ended = isinstance(type, Array) and not type.length
        if is_open_ended and const and isinstance(type.element, Char):  # type: ignore[attr-defined]
            type, is_open_ended = Array(Char(), len(ctypes.string_at(address)) + 1), False
        self._conversion = conversion_of(type).placed(library_handle, is_field=False)
        self._memory = window(address, 0 if is_open_ended else type.size, library_handle, read_only=const)
        self._const = const

    def get(self) -> Any:
        return self._conversion.load(self._memory, 0)

    def set(self, value: Any) -> None:
        if self._const:
            raise TypeError("the variable is const")
        self._conversion.store(self._memory, 0, value)
