"""The value of a macro that stands for braces."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.cabi.types.base import CType


class Initializer:
    """An initializer in braces. Give it to the class of a structure, or wherever a structure or an array is set."""

    def __init__(
        self, name: str, arguments: Sequence[Any], content_for: Callable[[Sequence[Any], CType], bytes]
    ) -> None:
        self._name = name
        self._arguments = arguments
        self._content_for = content_for

    def __initialize__(self, type: CType) -> bytes:
        """The content of a `type` that starts so. Pointers in it last as long as this object.

        Raises TypeError if it does not fit that type.
        """
        try:
            return self._content_for(self._arguments, type)
        except ValueError as error:
            raise TypeError(f"{self._name} cannot initialize a {type}: {error}") from None

    def __repr__(self) -> str:
        return f"<initializer {self._name}>"
