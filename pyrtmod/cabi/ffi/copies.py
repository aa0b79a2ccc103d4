"""C memory that is made for a Python object, such as a path or a list, and lives as long as that does.

C may keep such a pointer. Most of these objects have no weak references, so each is held here until a
sweep finds that nothing else holds it.
"""

from __future__ import annotations

import sys
from _weakref import ref
from functools import partial

from pyrtmod.arrays import loans

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_BYTES_PER_SOURCE_SWEPT = 256  # so that sweeping costs about what copying did


class _Entry:
    __slots__ = ("source", "copies")

    def __init__(self, source: object, forget: Callable[[object], object]) -> None:
        # Holding a memoryview, which does have them, would keep its bytearray from growing.
        self.source = ref(source, forget) if type(source).__weakrefoffset__ else source
        self.copies: dict[object, Any] = {}

    def is_abandoned(self) -> bool:
        return type(self.source) is not ref and sys.getrefcount(self.source) <= 2  # the attribute and the argument


class _Table(loans.Loan):
    """As a loan that is never returned, it is swept at each full garbage collection too."""

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._newest = self._unswept_bytes = 0
        self._is_lent = False

    def copies_of(self, source: object, size: int) -> dict[object, Any]:
        if (entry := self._entries.get(id(source))) is not None:
            return entry.copies
        if not self._is_lent:
            self._is_lent = True
            loans.lend(self, lasting=True)
        self._unswept_bytes += size + _BYTES_PER_SOURCE_SWEPT // 2
        if self._unswept_bytes >= _BYTES_PER_SOURCE_SWEPT * len(self._entries):
            self._sweep()
        else:  # most sources are temporaries, which end with their call
            self._drop_if_abandoned(self._newest)
        self._newest = id(source)
        entry = _Entry(source, partial(self._entries.pop, id(source)))
        return self._entries.setdefault(id(source), entry).copies

    def is_returned(self) -> bool:
        self._sweep()
        return False

    def _sweep(self) -> None:
        self._unswept_bytes = 0
        for key in list(self._entries):
            self._drop_if_abandoned(key)

    def _drop_if_abandoned(self, key: int) -> None:
        if (entry := self._entries.get(key)) is not None and entry.is_abandoned():
            self._entries.pop(key, None)


_table = _Table()


def copies_of(source: object, size: int) -> dict[object, Any]:
    """A dict that lives as long as `source` does, for copies of about `size` bytes. They must not refer to it."""
    return _table.copies_of(source, size)
