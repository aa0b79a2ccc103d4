"""What every C type answers, and the two types that have no values."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class CType:
    """A C type. Its `name` is how C spells it, as in a cast.

    A declarator would stand between `name` less its `suffix` and that suffix, as in `int (*f)[3]`.
    `derived` holds what the layers above make of a type, so that this lives as long as the type does.
    """

    is_byte = is_function = False

    def __init__(self, name: str, suffix: str = "") -> None:
        self.name = name + suffix
        self.suffix = suffix
        self.derived: dict[str, Any] = {}

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<C type {self.name}>"

    def spelled(self, const: bool = False) -> str:
        return f"const {self.name}" if const else self.name

    def prefix(self, const: bool = False) -> str:
        """What comes before a declarator."""
        return self.spelled(const).removesuffix(self.suffix)

    @property
    def size(self) -> int:
        """In bytes. Raises ValueError, with the reason, if it is not known."""
        raise ValueError(f"{self} has no size")

    @property
    def alignment(self) -> int:
        """As a member. Raises ValueError, with the reason, if it is not known."""
        return self.size

    @property
    def has_size(self) -> bool:
        try:
            return self.size >= 0
        except ValueError:
            return False

    def holds_pointers(self) -> bool:
        return False

    def why_not_passable(self) -> str | None:
        """Why no function can take or return one, on any processor."""
        return None


class Void(CType):
    pass


VOID = Void("void")


class Unsupported(CType):
    """A type whose values Python cannot hold. It may still have a place in a structure."""

    def __init__(self, name: str, reason: str, size: int | None = None, alignment: int | None = None) -> None:
        super().__init__(name)
        self.reason = reason
        self._size = size
        self._alignment = alignment

    @property
    def size(self) -> int:
        if self._size is None:
            raise ValueError(f"the size of {self} is unknown: {self.reason}")
        return self._size

    @property
    def alignment(self) -> int:
        return self._alignment or self.size

    def why_not_passable(self) -> str:
        return self.reason
