"""What is asked of every C type in order to move its values between Python and C."""

from __future__ import annotations

import ctypes

from pyrtmod.cabi.ffi.keep_alive import is_read_only
from pyrtmod.errors import ARGUMENT_ERRORS, in_context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.cabi.types.base import CType
    from pyrtmod.dso.library import LibraryHandle

    # Types contain each other, so each conversion is handed the function that finds the others.
    ConversionOf = Callable[[CType], Any]


class Shortcut:
    """Source text that does for the usual values of one Python class what a conversion does in general.

    In the text, `{value}` is the value, `{position}` its position, and other names in braces are `helpers`. If
    `condition` holds, `argument` is what ctypes gets. If they `may_raise` what a bad argument
    does, that counts as not holding. For a pointer, `size` gives no more than the bytes behind
    it, and is empty for a bare address; `may_be_null` says whether a false value stands for NULL.
    """

    __slots__ = ("condition", "argument", "size", "may_be_null", "may_raise", "helpers")

    def __init__(
        self,
        condition: str = "",
        argument: str = "{value}",
        *,
        size: str = "",
        may_be_null: bool = False,
        may_raise: bool = False,
        **helpers: Any,
    ) -> None:
        self.condition = condition
        self.argument = argument
        self.size = size
        self.may_be_null = may_be_null
        self.may_raise = may_raise
        self.helpers = helpers


class Conversion:
    """The rules for the values of one C type, wherever they occur. This base is for types that have none.

    A value is in one of three places. As an argument, `to_c` makes what ctypes passes. As a result,
    ctypes reads a `raw_class`, which `from_c` finishes. In memory, `load` and `store` reach it at an
    offset from a ctypes object, the `holder`.
    """

    raw_class: Any = None
    # Source text for `from_c` of `{raw}`, where that is too simple to be worth a call.
    reading: str | None = None

    def __init__(self, type: CType, conversion_of: ConversionOf) -> None:
        self.type = type
        self.conversion_of = conversion_of
        self.derived: dict[object, Any] = {}  # the conversions of pointers to it, and its own variants

    # Its ctypes classes

    @property
    def cls(self) -> Any:
        """The one that a user gets for it, or None."""
        return None

    @property
    def element_class(self) -> Any:
        """Its class in an array or behind a pointer."""
        return self.cls

    @property
    def const_class(self) -> Any:
        """Its class behind a pointer to const."""
        return self.element_class

    @property
    def storage(self) -> Any:
        """What takes its room in `_fields_`."""
        return ctypes.c_ubyte * self.type.size

    # As an argument or a result

    def check(self, value: Any) -> Any:
        """`value` as a plain one that fits. Raises TypeError, ValueError or OverflowError."""
        raise TypeError(self.type.why_not_passable() or f"{self.type} has no values")

    def to_c(self, value: Any) -> Any:
        return self.cls(self.check(value))

    def shortcut(self, value: Any) -> Shortcut | None:
        """For other values of the class of this one, which has been accepted. At worst it calls `to_c`."""
        return Shortcut("", "{convert}({value})", may_raise=True, convert=self.to_c)

    def from_c(self, raw: Any, library_handle: LibraryHandle | None = None) -> Any:
        """`library_handle` is that of the library that it comes from, if that is known."""
        return raw

    @property
    def raw_argument_class(self) -> Any:
        """The `raw_class` of a callback's argument."""
        return self.raw_class

    def why_not_passable(self) -> str | None:
        """Why ctypes cannot pass or return one on this processor."""
        return self.type.why_not_passable()

    # In memory

    @property
    def pointer_offsets(self) -> Sequence[int]:
        return ()

    def placed(self, library_handle: LibraryHandle | None, is_field: bool, is_swapped: bool = False) -> Conversion:
        """The variant for a field or a variable of that library, perhaps with the other byte order."""
        return self

    def load(self, holder: Any, offset: int) -> Any:
        return self.check(None)

    def store(self, holder: Any, offset: int, value: Any) -> None:
        self.check(value)

    def shown(self, holder: Any, offset: int) -> str:
        """For a repr, so it follows no pointer."""
        return f"<{self.type}>"

    def assign(self, holder: Any, offset: int, value: Any, label: str) -> None:
        """`store`, with errors that say what was being set."""
        if is_read_only(holder):
            raise TypeError(f"{label} is const")
        try:
            self.store(holder, offset, value)
        except ARGUMENT_ERRORS as error:
            raise in_context(error, label) from None

    def variant(self, **changes: Any) -> Any:
        """A copy with some attributes changed."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), derived={}, **changes)
        return changed


class VoidConversion(Conversion):
    reading = "{raw}"

    def check(self, value: Any) -> None:
        """A callback that returns void may return anything."""
