"""Cut preprocessed text into declarations, and index them by the names that they define."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from pyrtmod.cabi.definitions import Definitions, Source
from pyrtmod.cabi.parse import basic_types
from pyrtmod.cabi.parse.attributes import KEYWORDS, WITH_ARGUMENTS
from pyrtmod.cabi.parse.declarators import TAGS
from pyrtmod.cabi.parse.definitions import DefinitionParser
from pyrtmod.cabi.scope import Export, Qualified, Scope

if TYPE_CHECKING:
    from pyrtmod.cabi.preprocess.reader import Line

_BRACKETS = ("()", "[]", "{}")


def add_declarations(definitions: Definitions, lines: Iterable[Line], own_file: str = "") -> None:
    """A declaration that cannot be read is kept under its likely name, and fails when it is used.

    In the text of `own_file`, which the user is writing now, one without such a name is an error,
    and so is a second, different definition.
    """
    scope = Scope(definitions)
    for first, last, tokens in _split(lines):
        source = Source(first.file, first.line, last.pack, " ".join(tokens))
        _Indexer(scope, source, is_strict=source.file == own_file).read(tokens)


class _Indexer:
    def __init__(self, scope: Scope, source: Source, is_strict: bool) -> None:
        self._scope, self._source, self._is_strict = scope, source, is_strict
        self._position = scope.definitions.add_source(source)
        self._conflict: str | None = None

    def read(self, tokens: Sequence[str]) -> None:
        index = self._scope.definitions.index
        try:
            DefinitionParser(tokens, self._source, self._scope, self._publish).read()
        except (ValueError, RecursionError) as error:
            keys = _likely_keys(tokens)
            is_balanced = all(tokens.count(pair[0]) == tokens.count(pair[1]) for pair in _BRACKETS)
            if self._is_strict and not (keys and is_balanced):
                raise ValueError(f"{self._source.where}: {error}") from None
            for key in keys:
                index.setdefault(key, self._position)
        if self._conflict and self._is_strict:
            raise ValueError(f"{self._source.where}: {self._conflict}")

    def _publish(self, key: str, entity: object) -> None:
        scope, earlier = self._scope, self._scope.definitions.source_of(key)
        if earlier is None:
            scope.definitions.index[key] = self._position
            scope.entities[key] = entity
        elif isinstance(entity, Export):
            self._declare_again(key, entity)
        elif self._is_strict and earlier.text != self._source.text:
            known = scope.typedef(key.removeprefix("typedef "))
            is_same = (
                isinstance(entity, Qualified) and known and known.type.name == entity.type.name
            )
            if not is_same or "{" in self._source.text:
                self._conflict = f"{key} is defined differently at {earlier.where}"

    def _declare_again(self, name: str, export: Export) -> None:
        """The later declaration counts, but as in C it keeps what it is silent about."""
        scope, source = self._scope, self._source
        if source.text.endswith("{ }") or f" {name} ( )" in source.text:
            return
        position, symbol = self._position, scope.symbol_for(name)
        if export.symbol == name != symbol:
            text = source.text.replace(f" {name} (", f' {name} __asm__ ( "{symbol}" ) (', 1)
            position = scope.definitions.add_source(
                Source(source.file, source.line, source.pack, text)
            )
            export.symbol = symbol
        scope.definitions.index[name] = position
        scope.entities[name] = export


def _split(lines: Iterable[Line]) -> Iterator[tuple[Line, Line, list[str]]]:
    """Each declaration's first and last line and its tokens. Function bodies come out empty."""
    tokens: list[str] = []
    braces = 0
    in_body = False
    for line in lines:
        for token in line.tokens:
            if not tokens:
                first = line
            if token == "{" and not braces:
                if tokens == ["extern", '"C"']:
                    tokens = []
                    continue
                in_body = _ends_in_parameters(tokens)
            if token == "}" and not braces:
                continue  # the end of extern "C"
            braces += (token == "{") - (token == "}")
            if braces or not (in_body or token == ";"):
                if not in_body:
                    tokens.append(token)
                continue
            if tokens:
                yield first, line, [*tokens, "{", "}"] if in_body else tokens
            tokens, in_body = [], False
    if tokens:
        yield first, line, [*tokens, "{"] if in_body else tokens


def _ends_in_parameters(tokens: list[str]) -> bool:
    depth = 0
    for position in range(len(tokens) - 1, 0, -1):
        depth += (tokens[position] == ")") - (tokens[position] == "(")
        if not depth:
            return (
                tokens[position] == "("
                and tokens[position - 1] not in WITH_ARGUMENTS
                and "=" not in tokens
            )
    return False


def _likely_keys(tokens: Sequence[str]) -> list[str]:
    """What a declaration that did not parse was meant to define."""
    keys = [
        f"{keyword} {name}"
        for keyword, name, brace in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if keyword in TAGS and brace == "{"
    ]
    names, depth = [], 0
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        depth += (token in "({[") - (token in ")}]")
        is_word = token in KEYWORDS or token in basic_types.WORDS or token in TAGS
        is_placed = (not depth and after in ("(", "[", ",", "=", "")) or (before, after, depth) == (
            "*",
            ")",
            1,
        )
        if token.isidentifier() and is_placed and before and not is_word and before not in TAGS:
            names.append(token)
    return keys + [f"typedef {name}" if "typedef" in tokens else name for name in names]
