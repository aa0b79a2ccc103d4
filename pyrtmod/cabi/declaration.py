"""What `declare` was told about one function, parsed and checked."""

from __future__ import annotations

from pyrtmod.cabi.prototype import parse_prototype

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


class Declaration:
    def __init__(
        self,
        prototype: str,
        types: Mapping[str, Any] | None = None,
        release: str | None = None,
        errno: bool = False,
    ) -> None:
        self.name, signature = parse_prototype(prototype, types)
        self.prototype = prototype
        self.types = dict(types or {})
        self.release = release
        self.errno = bool(errno)
        self.result = signature.target
        self.parameters = [type for _, type in signature.parameters]
        self.parameter_names = [
            name or f"arg{i}" for i, (name, _) in enumerate(signature.parameters, 1)
        ]
        self.labels = [
            f"{self.name}() argument {index} ({f'{name}: ' * bool(name)}{type})"
            for index, (name, type) in enumerate(signature.parameters, 1)
        ]
        if release is not None and not (isinstance(release, str) and release.isidentifier()):
            raise TypeError(f"declare(): release must be a function's name, not {release!r}")
        if release and self.result.kind != "pointer":
            raise TypeError(
                f"release= needs a pointer result, and {self.name} returns {self.result}"
            )

    def require_count(self, arguments: tuple[Any, ...]) -> None:
        expected, given = len(self.parameters), len(arguments)
        if given != expected:
            raise TypeError(
                f"{self.name}() takes {expected} argument{'s' * (expected != 1)}, not {given}"
            )
