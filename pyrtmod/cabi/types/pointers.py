"""Pointers, and the arrays that decay to them."""

from __future__ import annotations

from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.machine import POINTER_SIZE
from pyrtmod.cabi.types.scalars import Character


class Pointer(CType):
    """`const` is said of the `target`, which may be a function's type or an array."""

    def __init__(self, target: CType, const: bool = False) -> None:
        before = target.prefix(const and not target.is_function)
        if not before.endswith(("*", " ")):
            before += " "
        if isinstance(target, Array) or target.is_function:
            super().__init__(f"{before}(*", f"){target.suffix}")
        else:
            super().__init__(f"{before}*", target.suffix)
        self.target = target
        self.const = const
        self.is_text = isinstance(target, Character)

    def spelled(self, const: bool = False) -> str:
        before = self.name.removesuffix(self.suffix)
        return f"{before}const{self.suffix}" if const else self.name

    @property
    def size(self) -> int:
        return POINTER_SIZE

    def holds_pointers(self) -> bool:
        return True


class Array(CType):
    """`length` is None if it is not known, as that of a flexible array is not."""

    def __init__(self, element: CType, length: int | None) -> None:
        super().__init__(element.prefix(), f"[{'' if length is None else length}]{element.suffix}")
        self.element = element
        self.length = length

    def spelled(self, const: bool = False) -> str:
        return self.element.prefix(const) + self.suffix

    @property
    def size(self) -> int:
        if self.length is None:
            raise ValueError(f"the length of {self} is unknown")
        return self.length * self.element.size

    @property
    def alignment(self) -> int:
        return self.element.alignment

    def holds_pointers(self) -> bool:
        return self.element.holds_pointers()

    def why_not_passable(self) -> str:
        return "a function cannot return an array"


def decayed(type: CType, const: bool = False) -> CType:
    """What is passed for `type`: a pointer to an array's first element, or to a function."""
    if isinstance(type, Array):
        return Pointer(type.element, const)
    return Pointer(type) if type.is_function else type


def innermost(type: CType) -> CType:
    """What an array of any number of dimensions is made of. Any other type is itself."""
    while isinstance(type, Array):
        type = type.element
    return type
