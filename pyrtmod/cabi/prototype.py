"""One prototype or type as a user gives it, pasted from a header or a manual page.

This file tidies the text for the parser, and points at what is wrong with it.
"""

from __future__ import annotations

from pyrtmod.cabi.lexer import located_tokens
from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.parse.cursor import MAX_NESTING, Cursor, ParseError
from pyrtmod.cabi.parse.keywords import COMMON_WORDS
from pyrtmod.cabi.parse.statements import Parser
from pyrtmod.cabi.semantics.attributes import label_in
from pyrtmod.cabi.semantics.declarations import TypeResolver
from pyrtmod.cabi.symbol_table import KNOWN_TYPES, Qualified, SymbolTable
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.errors import did_you_mean, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

    from pyrtmod.cabi.scope import Scope

MAX_LENGTH = 1 << 16

_EXPORT_ENDINGS = ("API", "EXPORT", "EXTERN", "DLL", "PUBLIC")
# Macros of glibc and words of C++ that come along in a pasted prototype, and what each stands for.
_PASTED = {
    **dict.fromkeys((
        '"C"', "noexcept", "__THROW", "__THROWNL", "__wur", "__attribute_pure__", "__attribute_const__",
        "__attribute_malloc__", "__attribute_warn_unused_result__", "__attr_dealloc_fclose", "__attr_dealloc_free",
    ), ""),
    "complex": "_Complex",
    "noreturn": "_Noreturn",
}  # fmt: skip
_PASTED_ATTRIBUTES = {
    "__nonnull": "nonnull", "__attr_access": "access", "__attribute_alloc_size__": "alloc_size", "__attr_dealloc": "",
}  # fmt: skip
_EXPECTED = "expected a function with its result type and name, as in 'double cos(double)'"


def parse_prototype(
    text: str, scope: Scope, types: Mapping[str, str | CType], needs_name: bool = True
) -> tuple[str, str, Signature]:
    """A function's name, symbol and type. ValueError points at the token that is wrong.

    `types` has further type names. Only the entries that the text needs are read from it.
    """
    if not isinstance(text, str):
        raise TypeError(f"a prototype must be a str, not {type(text).__name__}")
    with _Pasted(text, _GivenTypes(scope, types)) as pasted:
        tokens = pasted.tokens
        if tokens[:1] == ["typedef"]:
            raise ParseError("give typedefs to define(), or through types=")
        if needs_name and len(tokens) == 1 and tokens[0].isidentifier():
            hint = did_you_mean(tokens[0], scope.definitions.index)
            raise ParseError(f"{_EXPECTED}, or the name of one that a header declares{hint}")
        written, declared = pasted.read()
        name, signature = written.declarator.name, declared.type
        if isinstance(signature, Pointer) and not needs_name:
            signature = signature.target
        if not isinstance(signature, Signature) or (needs_name and not name):
            raise ParseError(_EXPECTED, len(tokens))
        _require_callable(signature, written.declarator)
        symbol = scope.symbol_of_label(label_in(written.specifiers.attributes + written.declarator.attributes))
        return name, symbol or scope.symbol_for(name), signature


def parse_type(text: str, scope: Scope) -> CType:
    """The type that `text` spells. ValueError points at the token that is wrong."""
    if not isinstance(text, str):
        raise TypeError(f"a type's spelling must be a str, not {type(text).__name__}")
    with _Pasted(text, _GivenTypes(scope, {}), takes_types=False) as pasted:
        written, declared = pasted.read()
        if name := written.declarator.name:
            raise ParseError("expected a type without a name", pasted.tokens.index(name))
        return declared.complete_type()


def split_prototypes(text: str) -> list[str]:
    ends = [offset for token, offset in _tokens_of(text) if token == ";"]
    parts = (text[start + 1 : end] for start, end in zip([-1, *ends], [*ends, None], strict=True))
    return [part.strip() for part in parts if _tokens_of(part)]


def _require_callable(signature: Signature, declarator: syntax.Declarator) -> None:
    functions = [step for step in declarator.steps if isinstance(step, syntax.FunctionOf)]
    for written, parameter in zip(functions[-1].parameters if functions else (), signature.parameters, strict=False):
        if reason := parameter.type.why_not_passable():
            raise ParseError(reason, written.specifiers.position)
    if reason := signature.why_not_callable():
        raise ParseError(reason)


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


class _GivenTypes(SymbolTable):
    """The names of `types=`, over those of the module."""

    def __init__(self, scope: Scope, types: Mapping[str, str | CType]) -> None:
        super().__init__(scope)
        self.scope = scope
        self.types = types
        self._depth = 0

    def is_type(self, name: str) -> bool:
        return name in self.types or self.scope.is_type(name)

    def find(self, key: str) -> Any:
        name = key.removeprefix("typedef ")
        if name != key and name in self.types and key not in self.entities:
            self.entities[key] = self._given(name)
        return super().find(key)

    def tag(self, spelling: str) -> CType:
        name = spelling.split()[1]
        if spelling in self.types:
            return self._given(spelling).type
        if name in self.types and not isinstance(self.types[name], str):
            return self._given(name).type
        known = KNOWN_TYPES.get(name)  # as `struct DLTensor` is
        return known if isinstance(known, Record) and not self.scope.knows_tag(spelling) else self.scope.tag(spelling)

    def _given(self, name: str) -> Qualified:
        definition = self.types[name]
        if not isinstance(definition, str):
            return Qualified(definition)
        if self._depth >= MAX_NESTING:
            raise ParseError(f"types= nests more than {MAX_NESTING} deep, or a type is defined by itself")
        self._depth += 1
        try:
            with _Pasted(definition, self) as pasted:
                return pasted.read()[1]
        finally:
            self._depth -= 1


class _Pasted:
    """The meaningful `tokens` of a text. Within `with`, a ParseError becomes one that shows its place."""

    def __init__(self, text: str, symbols: _GivenTypes, takes_types: bool = True) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"a prototype may have {MAX_LENGTH} characters, not {len(text)}")
        self._symbols, self._takes_types = symbols, takes_types
        located = _tokens_of(text)
        if any(token in symbols.scope.definitions.macros and token not in symbols.types for token, _ in located):
            located = _tokens_of(text := " ".join(symbols.scope.expanded([token for token, _ in located])))
        kept = list(self._meaningful(located))
        self.tokens = [token for token, _ in kept]
        self._text = text
        self._offsets = [*(offset for _, offset in kept), len(text.rstrip())]

    def _meaningful(self, located: list[tuple[str, int]]) -> Iterator[tuple[str, int]]:
        """With the meaning of some macros that no header has defined here."""
        cursor, types = Cursor([token for token, _ in located]), self._symbols.types
        while cursor.token:
            offset, token = located[cursor.position][1], cursor.take()
            if token in _PASTED_ATTRIBUTES and cursor.token == "(" and ")" in cursor.tokens[cursor.position :]:
                yield from (
                    (word, offset)
                    for word in ("__declspec", "(", _PASTED_ATTRIBUTES[token] or ",", *cursor.group(), ")")
                )
            elif token in types:
                if types[token] != "":
                    yield token, offset
            elif (meaning := _PASTED.get(token, token)) and not self._is_export_macro(token, cursor.token):
                yield meaning, offset

    def _is_export_macro(self, token: str, following: str) -> bool:
        stem = token[:-5] if token.endswith(("_FUNC", "_DECL")) else token
        looks_so = token.isupper() and token.isidentifier() and stem.endswith(_EXPORT_ENDINGS)
        return looks_so and following.isidentifier() and not self._symbols.is_type(token)

    def read(self) -> tuple[syntax.TypeName, Qualified]:
        """All of it, as one type with perhaps a name."""
        parser = Parser(self.tokens, self._symbols.is_type)
        try:
            written = parser.type_name()
            parser.accept(";")
            if parser.token:
                parser.fail("unexpected text; declare one function at a time")
        finally:  # an unknown type is also the likely cause of any error after it
            for position in parser.unknown_types[:1]:
                raise ParseError(self._about_unknown_type(position), position) from None
        for tagged in parser.tagged:
            if tagged.members is not None or tagged.enumerators is not None:
                raise ParseError("a body cannot stand here; give it to define() first", self.tokens.index("{"))
            spelling = f"{tagged.keyword} {tagged.name}"
            if tagged.keyword == "enum" and not self._takes_types and not self._symbols.scope.knows_tag(spelling):
                raise ParseError(f"{spelling} is not defined", tagged.position)
        return written, TypeResolver(self._symbols).type_of(written)

    def _about_unknown_type(self, position: int) -> str:
        name, following = self.tokens[position], self.tokens[position + 1 : position + 2]
        if position == 0 and following == ["("]:
            return "expected the result type before the name, as in 'double cos(double)'"
        example = f"struct {name}" if following == ["*"] else "<its C type>"
        remedy = f"define it as in types={{{name!r}: {example!r}}}" if self._takes_types else "give it to define()"
        # A near miss among typedefs is usually another type, of another width.
        typo = did_you_mean(name, COMMON_WORDS) if name.islower() and "_" not in name else ""
        return f"unknown type {name!r}; load its header, or {remedy}{typo}"

    def __enter__(self) -> _Pasted:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, ParseError):
            return
        position = min(error.position, len(self.tokens))
        token, offset, text = [*self.tokens, ""][position], self._offsets[position], self._text
        start = max(text.rfind("\n", 0, offset) + 1, offset - 80)
        before, after = (
            printable(part.replace("\t", " ").rstrip("\r"))
            for part in (text[start:offset], text[offset : offset + 80].partition("\n")[0])
        )
        marker = " " * len(before) + "^" * min(len(token) or 1, 80)
        cause = "C++ references are not supported" if token == "&" else error
        raise ValueError(f"{cause}\n  {before}{after}\n  {marker}") from None
