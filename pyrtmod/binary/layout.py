"""Binary records whose fields have names."""

from __future__ import annotations

import struct
from types import SimpleNamespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


class Layout:
    """`fields` lists name:code pairs, and `order` is the byte order; both as `struct` has them.

    >>> point = Layout("<", "x:H y:I")
    >>> point.unpack(point.pack(y=7))
    namespace(x=0, y=7)
    """

    def __init__(self, order: str, fields: str) -> None:
        self._order = order
        self._codes = dict(field.split(":") for field in fields.split())
        self.struct = struct.Struct(order + "".join(self._codes.values()))
        self.size = self.struct.size

    def unpack(self, data: bytes, offset: int = 0) -> SimpleNamespace:
        values = self.struct.unpack_from(data, offset)
        return SimpleNamespace(**dict(zip(self._codes, values, strict=True)))

    def pack(self, **values: Any) -> bytes:
        """Fields that are not given are zero."""
        return self.struct.pack(*(values.get(name, 0) for name in self._codes))

    def columns(self, table: bytes, names: str) -> Iterator[Any]:
        """Some fields of each record, as tuples: for tables too long to make an object a row."""
        from operator import itemgetter

        pick = itemgetter(*map(list(self._codes).index, names.split()))
        return map(pick, self.struct.iter_unpack(table))
