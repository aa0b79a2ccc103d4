"""A named place that holds a C value: a field of a structure, or a library's variable."""

from __future__ import annotations

from typing import Any

from pyrtmod.cabi.structures.access import Access, BitFieldAccess
from pyrtmod.cabi.structures.aggregates import access_for
from pyrtmod.cabi.structures.layout import Placed
from pyrtmod.cabi.structures.ownership import window
from pyrtmod.cabi.types import CType, Integer
from pyrtmod.dso.library import Lease


class Field:
    """The descriptor of one member. A bit-field starts at bit `bit_offset` of byte `offset`."""

    def __init__(self, record_name: str, placed: Placed, lease: Lease | None) -> None:
        member = placed.member
        self.name = member.name
        self.offset, self.bit_offset = divmod(placed.bit_offset, 8)
        self.is_bit_field = member.bits is not None
        self.access: Access
        if member.bits is not None and isinstance(member.type, Integer):
            self.access = BitFieldAccess(member.type, self.bit_offset, member.bits)
        else:
            self.access = access_for(member.type, lease)
        self.size = self.access.size
        self.bit_size = member.bits or 8 * self.size
        self.label = f"{record_name}.{member.name or '(anonymous)'}"
        # What the class shows, if ctypes has a descriptor: `_anonymous_` takes no other kind.
        self.native: Any = None

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self.native or self
        return self.access.get(instance, self.offset)

    def __set__(self, instance: Any, value: Any) -> None:
        self.access.assign(instance, self.offset, value, self.label)

    def __repr__(self) -> str:
        return f"<Field {self.label}: {self.access.type}, offset {self.offset}>"


class Variable:
    def __init__(self, access: Access, memory: Any, const: bool) -> None:
        self._access = access
        self._memory = memory
        self._const = const

    def get(self) -> Any:
        return self._access.get(self._memory, 0)

    def set(self, value: Any) -> None:
        if self._const:
            raise TypeError("the variable is const")
        self._access.set(self._memory, 0, value)


def field_at(type: CType, address: int, owner: object, const: bool = False) -> Variable:
    """Views of the variable keep `owner` alive. Give the library's lease, if there is one."""
    access = access_for(type, owner if isinstance(owner, Lease) else None)
    return Variable(access, window(address, access.size, owner, read_only=const), const)
