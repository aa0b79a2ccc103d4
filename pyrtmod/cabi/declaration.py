"""What `declare` was told about one function, parsed and checked."""

from __future__ import annotations

from pyrtmod.cabi.parse.prototype import GivenTypes, parse_prototype, split_prototypes
from pyrtmod.cabi.types import Pointer
from pyrtmod.errors import plural, require_flags

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from pyrtmod.cabi.scope import Scope
    from pyrtmod.cabi.types import Signature


class Declaration:
    def __init__(
        self,
        scope: Scope,
        prototype: str,
        types: Mapping[str, Any] | None = None,
        release: str | None = None,
        errno: bool = False,
    ) -> None:
        given = GivenTypes(types)
        name, signature = parse_prototype(prototype, scope, given)
        self._describe(name, signature, prototype, release, errno, None)
        self.types = given.used

    @classmethod
    def of(
        cls,
        name: str,
        signature: Signature,
        doc: str,
        release: str | None = None,
        errno: bool = False,
        symbol: str | None = None,
    ) -> Declaration:
        """For a signature that is parsed already. `symbol` is the exported name, if it differs."""
        self = cls.__new__(cls)
        self._describe(name, signature, doc, release, errno, symbol)
        self.types = {}
        for part in (signature.result, *signature.parameters):
            if reason := part.type.why_not_passable():
                raise ValueError(f"{name}() cannot be called: {reason}")
        return self

    def _describe(
        self,
        name: str,
        signature: Signature,
        prototype: str,
        release: str | None,
        errno: bool,
        symbol: str | None,
    ) -> None:
        require_flags("declare", errno=errno)
        self.name = name
        self.symbol = symbol or name
        self.signature = signature
        self.prototype = prototype
        self.release = release
        self.errno = bool(errno)
        self.result = signature.result.type
        self.parameters = [parameter.type for parameter in signature.parameters]
        shown = (f"{p.name}: {p.spelling}" if p.name else p.spelling for p in signature.parameters)
        self.labels = [f"{self.name}() argument {i} ({text})" for i, text in enumerate(shown, 1)]
        if release is not None and not (isinstance(release, str) and release.isidentifier()):
            raise TypeError(f"declare(): release must be a function's name, not {release!r}")
        if release and not isinstance(self.result, Pointer):
            result = signature.result.spelling
            raise TypeError(f"release= needs a pointer result, and {self.name} returns {result}")

    def require_count(self, values: tuple[Any, ...]) -> None:
        if len(values) != len(self.parameters):
            expected = plural(len(self.parameters), "argument")
            raise TypeError(f"{self.name}() takes {expected}, not {len(values)}")

    def record(self, by_layout: bool = False) -> tuple[Any, ...]:
        """As plain data. Pickles store this, so its format is fixed."""
        from pyrtmod.cabi.portable import flatten

        types = {name: flatten(type, by_layout) for name, type in self.types.items()}
        return self.prototype, types, self.release, self.errno

    @classmethod
    def from_record(cls, scope: Scope, record: tuple[Any, ...]) -> Declaration:
        from pyrtmod.cabi.portable import rebuild

        prototype, types, release, errno = record
        return cls(
            scope, prototype, {name: rebuild(t) for name, t in types.items()}, release, errno
        )


def declarations_in(scope: Scope, text: str) -> list[Declaration]:
    return [Declaration(scope, prototype) for prototype in split_prototypes(text)]
