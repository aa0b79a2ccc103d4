"""What `declare` was told about one function, parsed and checked."""

from __future__ import annotations

from pyrtmod.cabi.parse.prototype import GivenTypes, parse_prototype, split_prototypes
from pyrtmod.cabi.types import FunctionPointer, Pointer, Signature
from pyrtmod.cabi.types.text import CString
from pyrtmod.errors import ARGUMENT_ERRORS, in_context, plural, require_flags, warn
from pyrtmod.function import Function
from pyrtmod.resources.handles import Handle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from pyrtmod.cabi.scope import Scope
    from pyrtmod.cabi.types import CType

    Converter = Callable[[int, CType, Any], None]

_OURS = Handle, Function, CString


class Declaration:
    def __init__(
        self,
        scope: Scope,
        prototype: str,
        types: Mapping[str, Any] | None = None,
        release: str | None = None,
        errno: bool = False,
        needs_name: bool = True,
    ) -> None:
        """`prototype` may be just the name of a function that the scope declares."""
        given = GivenTypes(types)
        if isinstance(prototype, str) and scope.declares_function(prototype):
            found = scope.function(prototype)
            name, symbol, signature, doc = prototype, found.symbol, found.type, found.source.shown
            assert isinstance(signature, Signature)
        else:
            name, symbol, signature = parse_prototype(prototype, scope, given, needs_name)
            doc = prototype.strip()
        self._describe(name or "function", signature, prototype, release, errno, symbol)
        self.doc, self.types = doc, given.used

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
        self.doc, self.types = doc, {}
        if reason := signature.why_not_callable():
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
        for type in self.parameters:
            if isinstance(type, FunctionPointer):
                _warn_of_uncounted_text(name, type.target)

    def require_count(self, values: Sequence[Any]) -> None:
        count, variadic = len(self.parameters), self.signature.variadic
        if len(values) < count or (len(values) > count and not variadic):
            expected = ("at least " if variadic else "") + plural(count, "argument")
            raise TypeError(f"{self.name}() takes {expected}, not {len(values)}")

    def label(self, position: int) -> str:
        """What errors call an argument."""
        if position < len(self.labels):
            return self.labels[position]
        return f"{self.name}() argument {position + 1}"

    def convert_each(self, values: Sequence[Any], convert: Converter) -> list[Any]:
        """Give `convert` each argument. Returns the values that it took."""
        taken: list[Any] = []
        try:
            for position, value in enumerate(values):
                taken.append(self._convert(position, value, convert))
        except ARGUMENT_ERRORS as error:
            raise in_context(error, self.label(len(taken))) from None
        return taken

    def _convert(self, position: int, value: Any, convert: Converter) -> Any:
        try:
            if position < len(self.parameters):
                convert(position, self.parameters[position], value)
            else:
                from pyrtmod.cabi.types.variadic import promoted

                convert(position, *promoted(value))
            return value
        except TypeError:
            # Ours have that for ctypes' sake, and it would get them past the check of their type.
            if isinstance(value, _OURS) or not hasattr(value, "_as_parameter_"):
                raise
        return self._convert(position, value._as_parameter_, convert)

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


def _warn_of_uncounted_text(function: str, callback: Signature) -> None:
    for position, length in callback.uncounted_text.items():
        text, size = callback.parameters[position], callback.parameters[length].name
        if isinstance(text.type, Pointer) and not text.type.typed:
            spelling = f"{text.type.target_name} {text.name or 'data'}[{size}]"
            warn(
                f"{function}(): argument {position + 1} of its callback is read up to a NUL. If "
                f"{size} is its length, declare it as `{spelling}`; if not, rename {size}"
            )


def declarations_in(scope: Scope, text: str) -> list[Declaration]:
    return [Declaration(scope, prototype) for prototype in split_prototypes(text)]
