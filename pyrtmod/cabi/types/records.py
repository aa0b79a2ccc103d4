"""Structures and unions: their members, and where those lie."""

from __future__ import annotations

from pyrtmod.cabi.types.base import CType
from pyrtmod.errors import did_you_mean
from pyrtmod.process.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any, Protocol

    class RecordScope(Protocol):
        """What a record needs of the module whose text defines it."""

        def library_handle(self) -> Any:
            """That of the library whose functions its fields point to, or None."""

        def comment_on(self, record: Record) -> str:
            """What its header says of it."""

        def member_alias(self, record: Record, name: str) -> Placed | None:
            """What a macro such as `st_mtime`, for `st_mtim.tv_sec`, names inside `record`."""


# Held while types are parsed, laid out or given classes, since each of those may need the others.
layout_lock = ForkSafeLock()


class Member:
    """`name` is empty for an unnamed bit-field, and for an anonymous structure or union.

    `alignment` is asked for on the member, and can only raise its type's. `natural_alignment`
    replaces the type's own, as an aligned typedef does.
    """

    __slots__ = ("name", "type", "bits", "packed", "alignment", "natural_alignment")

    def __init__(
        self,
        name: str,
        type: CType,
        bits: int | None = None,
        packed: bool = False,
        alignment: int = 0,
        natural_alignment: int = 0,
    ) -> None:
        self.name = name
        self.type = type
        self.bits = bits
        self.packed = packed
        self.alignment = alignment
        self.natural_alignment = natural_alignment

    @property
    def is_anonymous(self) -> bool:
        return not self.name and self.bits is None


class Placed:
    """A member and its place. If it `is_swapped`, its numbers have the other byte order than the processor."""

    __slots__ = ("member", "bit_offset", "is_swapped")

    def __init__(self, member: Member, bit_offset: int, is_swapped: bool = False) -> None:
        self.member = member
        self.bit_offset = bit_offset
        self.is_swapped = is_swapped

    @property
    def offset(self) -> int:
        return self.bit_offset // 8


class Layout:
    __slots__ = ("size", "alignment", "members", "is_union")

    def __init__(self, size: int, alignment: int, members: Sequence[Placed], is_union: bool) -> None:
        self.size = size
        self.alignment = alignment
        self.members = members
        self.is_union = is_union

    def named(self) -> Iterator[Placed]:
        """With the members of anonymous ones, as C sees them."""
        for placed in self.members:
            member = placed.member
            if member.name:
                yield placed
            elif member.is_anonymous and isinstance(member.type, Record):
                for inner in member.type.require_layout().named():
                    yield Placed(inner.member, placed.bit_offset + inner.bit_offset, inner.is_swapped)


class Record(CType):
    """A struct or a union. It is opaque until it has a layout.

    `lay_out` makes that on first need, and is asked again for as long as it gives None or raises
    ValueError, whose text is then the `problem`.
    """

    problem: str | None = None

    def __init__(
        self, name: str, lay_out: Callable[[], Layout | None] | None = None, scope: RecordScope | None = None
    ) -> None:
        super().__init__(name)
        self.tag = name  # `name` may become that of a typedef, if this is "struct {...}"
        self.scope = scope
        self._lay_out = lay_out
        self._layout: Layout | None = None

    @property
    def short_name(self) -> str:
        return self.name.split()[-1]

    @property
    def layout(self) -> Layout | None:
        if self._layout is None and self._lay_out is not None:
            with layout_lock.held():
                try:
                    self.problem = None
                    self._layout = self._layout or self._lay_out()
                except ValueError as error:
                    self.problem = str(error)
        return self._layout

    def require_layout(self) -> Layout:
        """Raises ValueError, with the reason, if it is opaque."""
        if (layout := self.layout) is None:
            raise ValueError(self.problem or f"the layout of {self} is unknown, since its members were never given")
        return layout

    @property
    def size(self) -> int:
        return self.require_layout().size

    @property
    def alignment(self) -> int:
        return self.require_layout().alignment

    def member(self, name: str) -> Placed:
        """Raises ValueError if it has none of that name."""
        members = {placed.member.name: placed for placed in self.require_layout().named()}
        if name not in members:
            raise ValueError(f"{self} has no member {name!r}{did_you_mean(name, members)}")
        return members[name]

    def holds_pointers(self) -> bool:
        layout = self.layout
        return layout is not None and any(placed.member.type.holds_pointers() for placed in layout.members)

    def why_not_passable(self) -> str | None:
        if self.layout is None:
            return self.problem or f"{self} is passed by value, so types= or define() must give its layout"
        return None
