"""What `declare` was told about one function."""

from __future__ import annotations

from collections.abc import Mapping

from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.ffi.ctypes_types import declarable_type
from pyrtmod.cabi.ffi.prototypes import Prototype
from pyrtmod.cabi.prototype import parse_prototype
from pyrtmod.cabi.symbol_table import Unusable
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.errors import require_flags

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pyrtmod.cabi.scope import Scope


class GivenTypes(Mapping[str, "str | CType"]):
    """One declaration's `types=`, noting the entries that it has `used`, which are all that it must keep."""

    def __init__(self, entries: Mapping[str, Any] | None) -> None:
        if entries is not None and not hasattr(entries, "items"):
            raise TypeError(f"types must map names to types, not be {type(entries).__name__}")
        self._entries = entries or {}
        self.used: dict[str, Any] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> str | CType:
        given = self.used[name] = self._entries[name]
        if (type := given if isinstance(given, str) else declarable_type(given)) is None:
            raise TypeError(f"types[{name!r}] must be C text or a ctypes type, not {given!r}")
        return type

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


class Declaration(Prototype):
    def __init__(
        self,
        scope: Scope,
        prototype: str,
        types: Mapping[str, Any] | None = None,
        release: str | None = None,
        errno: bool = False,
        default_name: str = "",
    ) -> None:
        """`prototype` may be just the name of a function that the scope declares, which is then its `source`.

        With a `default_name`, which is for a function at an address, it need have no name.
        """
        given, self.source = GivenTypes(types), None
        if isinstance(prototype, str) and scope.declares_function(prototype):
            name, (symbol, signature, doc) = prototype, scope.function(prototype)
            self.source = scope.find(name).source
        else:
            name, symbol, signature = parse_prototype(prototype, scope, given, not default_name)
            doc = prototype.strip()
        try:
            super().__init__(name or default_name, signature, conversion_of, doc)
        except ValueError as error:
            if self.source is None:
                raise
            raise Unusable(f"{self.source.where}: {name}() cannot be called: {error}") from None
        require_flags("declare", errno=errno)
        if release is not None and not (isinstance(release, str) and release.isidentifier()):
            raise TypeError(f"declare(): release must be a function's name, not {release!r}")
        if release and not isinstance(self.result, Pointer):
            raise TypeError(f"release= needs a pointer result, and {self.name} returns {signature.result.spelling}")
        self.symbol = symbol or self.name
        self.prototype = prototype
        self.types = given.used
        self.release = release
        self.errno = bool(errno)

    def help(self) -> str:
        if self.source is None:
            return self.doc
        from pyrtmod.cabi.comments import comment_above

        return f"{self.doc}\n\n{comment_above(self.source.file, self.source.line)}".rstrip()

    def record(self, by_layout: bool = False) -> tuple[Any, ...]:
        """As plain data. Pickles store this, so its format is fixed, unless it is `by_layout`."""
        from pyrtmod.cabi.ffi.stored_classes import flattened

        types = {name: flattened(type, by_layout) for name, type in self.types.items()}
        return self.prototype, types, self.release, self.errno

    @classmethod
    def from_record(cls, scope: Scope, record: tuple[Any, ...]) -> Declaration:
        from pyrtmod.cabi.ffi.stored_classes import rebuilt

        prototype, types, *options = record
        return cls(scope, prototype, {name: rebuilt(flat) for name, flat in types.items()}, *options)
