"""Parse one prototype or type, as pasted from a header or a manual page."""

from __future__ import annotations

from pyrtmod.cabi.parse import Cursor, ParseError
from pyrtmod.cabi.parse.declarators import COMMON_WORDS, Declarator, TypeParser
from pyrtmod.cabi.preprocess import located_tokens
from pyrtmod.cabi.scope import Qualified, Scope
from pyrtmod.cabi.types import STANDARD_TYPES, CType, FunctionPointer, Record, Signature
from pyrtmod.cabi.types.base import has_c_type
from pyrtmod.errors import did_you_mean, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, TypeVar

    T = TypeVar("T")

MAX_LENGTH = 1 << 16

_EXPORT_ENDINGS = ("API", "EXPORT", "EXTERN", "DLL", "PUBLIC")
# Macros of glibc and words of C++ that come along in a pasted prototype.
_IGNORED = {
    '"C"', "noreturn", "noexcept", "__THROW", "__THROWNL", "__wur", "__attribute_pure__",
    "__attribute_const__", "__attribute_malloc__", "__attribute_warn_unused_result__",
    "__attr_dealloc_fclose", "__attr_dealloc_free",
}  # fmt: skip
_IGNORED_WITH_ARGUMENTS = {"__nonnull", "__attr_access", "__attribute_alloc_size__", "__attr_dealloc"}
_EXPECTED = "expected a function with its result type and name, as in 'double cos(double)'"


class GivenTypes:
    """One declaration's `types=`, noting the entries that it uses, which are all it must keep."""

    def __init__(self, entries: Mapping[str, Any] | None) -> None:
        if entries is not None and not hasattr(entries, "items"):
            raise TypeError(f"types must map names to types, not be {type(entries).__name__}")
        self._entries = entries or {}
        self.used: dict[str, Any] = {}

    def __contains__(self, name: str) -> bool:
        if name in self._entries:
            self.used[name] = self._entries[name]
        return name in self.used

    def get(self, name: str) -> Any:
        return self.used[name] if name in self else None


def parse_prototype(text: str, scope: Scope, types: GivenTypes, needs_name: bool = True) -> tuple[str, str, Signature]:
    """A function's name, symbol and type. ValueError points at the token that is wrong."""
    if not isinstance(text, str):
        raise TypeError(f"a prototype must be a str, not {type(text).__name__}")
    return _Parser(text, scope, types).run(lambda parser: parser.function(needs_name))


def parse_type(text: str, scope: Scope) -> CType:
    if not isinstance(text, str):
        raise TypeError(f"a type's spelling must be a str, not {type(text).__name__}")
    return _Parser(text, scope, GivenTypes(None), is_typed=True).run(_Parser.lone_type)


def split_prototypes(text: str) -> list[str]:
    ends = [offset for token, offset in _tokens_of(text) if token == ";"]
    parts = (text[start + 1 : end] for start, end in zip([-1, *ends], [*ends, None], strict=True))
    return [part.strip() for part in parts if _tokens_of(part)]


def _tokens_of(text: str) -> list[tuple[str, int]]:
    """With their offsets, less the `#` lines that manual pages put above a prototype."""
    tokens, resume_at = [], 0
    for token, offset in located_tokens(text):
        if offset < resume_at:
            continue
        if text.startswith("/*", offset):  # a comment whose end was not pasted
            break
        if token == "#":
            resume_at = text.find("\n", offset) + 1 or len(text)
        else:
            tokens.append((token, offset))
    return tokens


class _Parser(TypeParser):
    def __init__(self, text: str, scope: Scope, types: GivenTypes, depth: int = 0, is_typed: bool = False) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"a prototype may have {MAX_LENGTH} characters, not {len(text)}")
        self.scope, self._types, self.is_typed = scope, types, is_typed
        self._text = self._expanded(text)
        located = self._meaningful(_tokens_of(self._text))
        self._offsets = [*(offset for _, offset in located), len(self._text.rstrip())]
        super().__init__(Cursor([token for token, _ in located], depth), scope)

    def _expanded(self, text: str) -> str:
        macros = self.scope.definitions.macros
        tokens = [token for token, _ in _tokens_of(text)] if macros else []
        if not any(token in macros and token not in self._types for token in tokens):
            return text
        from pyrtmod.cabi.preprocess.macros import expand

        return " ".join(expand(tokens, macros))

    def _meaningful(self, located: list[tuple[str, int]]) -> list[tuple[str, int]]:
        """Without the macros that stand for nothing, which no header has defined here."""
        cursor, kept = Cursor([token for token, _ in located]), []
        while cursor.token:
            offset, token = located[cursor.position][1], cursor.take()
            if token in _IGNORED_WITH_ARGUMENTS and cursor.token == "(" and ")" in cursor.tokens[cursor.position :]:
                cursor.group()
            elif token in self._types:
                if self._types.get(token) != "":
                    kept.append((token, offset))
            elif token not in _IGNORED and not self._is_export_macro(token, cursor.token):
                kept.append(("_Complex" if token == "complex" else token, offset))
        return kept

    def _is_export_macro(self, token: str, following: str) -> bool:
        stem = token[:-5] if token.endswith(("_FUNC", "_DECL")) else token
        looks_so = token.isupper() and token.isidentifier() and stem.endswith(_EXPORT_ENDINGS)
        return looks_so and following.isidentifier() and not self.scope.typedef(token)

    def run(self, read: Callable[[_Parser], T]) -> T:
        try:
            result = read(self)
            self.cursor.accept(";")
            if self.cursor.token:
                self.cursor.fail("unexpected text; declare one function at a time")
        except ParseError as error:
            raise ValueError(self._pointing_at(error)) from None
        return result

    def _pointing_at(self, error: ParseError) -> str:
        self.cursor.move_to(min(error.position, len(self.cursor.tokens)))
        token, offset, text = self.cursor.token, self._offsets[self.cursor.position], self._text
        start = max(text.rfind("\n", 0, offset) + 1, offset - 80)
        before, after = (
            printable(part.replace("\t", " ").rstrip("\r"))
            for part in (text[start:offset], text[offset : offset + 80].partition("\n")[0])
        )
        marker = " " * len(before) + "^" * min(len(token) or 1, 80)
        cause = "C++ references are not supported" if token == "&" else error
        return f"{cause}\n  {before}{after}\n  {marker}"

    def function(self, needs_name: bool) -> tuple[str, str, Signature]:
        if self.cursor.token == "typedef":
            self.cursor.fail("give typedefs to define(), or through types=")
        name = self.cursor.token
        if needs_name and name.isidentifier() and not self.cursor.ahead(1):
            hint = did_you_mean(name, self.scope.definitions.index)
            self.cursor.fail(f"{_EXPECTED}, or the name of one that a header declares{hint}")
        declared = self.declaration()
        signature = declared.type
        if isinstance(signature, FunctionPointer) and not needs_name:
            signature = signature.target
        if not isinstance(signature, Signature) or (needs_name and not declared.name):
            self.cursor.fail(_EXPECTED)
        if reason := signature.why_not_callable():
            self.cursor.fail(reason, 0)
        symbol = declared.renamed_to() or self.scope.symbol_for(declared.name)
        return declared.name, symbol, declared.with_access_checks(signature)

    def lone_type(self) -> CType:
        declared = self.declaration()
        if declared.name:
            self.cursor.fail("expected a type without a name", self.cursor.position - 1)
        return declared.complete_type()

    def as_parameter(self, parameter: Declarator) -> Declarator:
        if reason := super().as_parameter(parameter).type.why_not_passable():
            self.cursor.fail(reason, parameter.position)
        return parameter

    def tag(self, keyword: str, name: str) -> Qualified:
        spelling = f"{keyword} {name}"
        if spelling in self._types or isinstance(self._types.get(name), type):
            return self._given(spelling if spelling in self._types else name)
        if self.is_typed and keyword == "enum" and not self.scope.knows_tag(spelling):
            self.cursor.fail(f"{spelling} is not defined", self.cursor.position - 1)
        if self.is_typed or keyword == "enum" or self.scope.knows_tag(spelling):
            return Qualified(self.scope.tag(spelling), typed=self.scope.knows_tag(spelling))
        standard = STANDARD_TYPES.get(name)
        return Qualified(standard if isinstance(standard, Record) else Record(spelling))

    def is_basic_word(self, token: str) -> bool:
        """`types=` may stand in for a keyword that only some compilers have, such as _Float16."""
        return token in COMMON_WORDS or (super().is_basic_word(token) and token not in self._types)

    def named_type(self, name: str) -> Qualified | None:
        return self._given(name) if name in self._types else super().named_type(name)

    def unknown_type(self) -> Qualified:
        cursor, name = self.cursor, self.cursor.token
        if cursor.ahead(1) == "(" and cursor.position == 0:
            cursor.fail("expected the result type before the name, as in 'double cos(double)'")
        example = f"struct {name}" if cursor.ahead(1) == "*" else "<its C type>"
        # A near miss among typedefs is usually another type, of another width.
        typo = did_you_mean(name, COMMON_WORDS) if name.islower() and "_" not in name else ""
        remedy = f"load its header, or define it as in types={{{name!r}: {example!r}}}"
        if self.is_typed:  # mod.type() has no types=
            remedy = "load its header, or give it to define()"
        cursor.fail(f"unknown type {name!r}; {remedy}{typo}")

    def _given(self, name: str) -> Qualified:
        definition = self._types.get(name)
        if isinstance(definition, str):
            with self.cursor:
                return _Parser(definition, self.scope, self._types, self.cursor.depth).run(_Parser.declaration)
        from pyrtmod.cabi.types import from_ctypes

        if not has_c_type(definition):
            raise TypeError(f"types[{name!r}] must be C text or a ctypes type, not {definition!r}")
        return Qualified(from_ctypes(definition))
