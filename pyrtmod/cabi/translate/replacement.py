"""What one use of a macro is replaced with, and how its arguments occur in that."""

from __future__ import annotations

import contextlib

from pyrtmod.cabi.macros import expand
from pyrtmod.cabi.parse.cursor import Cursor
from pyrtmod.cabi.parse.keywords import ALIGNOF, TAGS, TYPEOF
from pyrtmod.cabi.translate.forms import placeholder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from pyrtmod.cabi.scope import Scope

_MEASURES = frozenset(("sizeof", *ALIGNOF, *TYPEOF))
_ALSO_PREFIXES = ("+", "-", "*", "&")


class Usage:
    """How a macro's replacement, the `tokens`, uses the argument that is `word` there."""

    def __init__(self, tokens: list[str], word: str) -> None:
        containing = [token for token in tokens if word in token and token != word]
        self.is_evaluated = word in tokens
        self.is_quoted = any(token.endswith('"') for token in containing)  # with #
        self.is_pasted = not all(token.endswith('"') for token in containing)  # with ##
        self.is_measured = False  # as in sizeof(x)
        self.may_be_type = False  # a type and a value would both be valid, as there and in (x)-1
        self.is_name = word in _members_in_offsets(tokens)  # of a member or a tag
        padded = ["", "", *tokens, "", ""]
        for position in (position for position, token in enumerate(tokens) if token == word):
            before, opening, _, closing, after = padded[position : position + 5]
            is_alone = (opening, closing) == ("(", ")")
            self.is_measured |= opening == "sizeof" or (is_alone and before in _MEASURES)
            self.may_be_type |= self.is_measured or (is_alone and after in _ALSO_PREFIXES and not before.isidentifier())
            self.is_name |= opening in (".", "->", *TAGS)


def _members_in_offsets(tokens: list[str]) -> Iterator[str]:
    for position, token in enumerate(tokens):
        if token == "__builtin_offsetof":
            inside = Cursor(tokens[position + 2 :])
            with contextlib.suppress(ValueError):
                inside.until(",")
                yield inside.ahead(1)


class Replacement:
    """That of the macro `name`. One that is not function-like has no `parameters`.

    With `is_setter` it has one, which is assigned to what the macro stands for.
    """

    def __init__(self, scope: Scope, name: str, is_setter: bool = False) -> None:
        self.name = name
        self.macro = scope.definitions.macros[name]
        self.parameters = ("value",) if is_setter else self.macro.parameters or ()
        self._scope = scope
        self._is_setter = is_setter
        self._usages: dict[int, list[Usage]] = {}  # by the number of arguments

    def tokens(self, arguments: Sequence[Sequence[str]]) -> list[str]:
        """Raises ValueError."""
        if self._is_setter:
            use = ["(", self.name, ")", "=", *arguments[0], ";"]
        elif self.macro.parameters is None:
            use = [self.name]
        else:
            use = [self.name, "(", *[token for argument in arguments for token in (",", *argument)][1:], ")"]
        return expand(use, self._scope.definitions.macros, self.macro.file, self.macro.line)

    def with_placeholders(self, count: int) -> list[str]:
        return self.tokens([[placeholder(position)] for position in range(count)])

    def usages(self, count: int) -> list[Usage]:
        """Those of so many arguments."""
        if count not in self._usages:
            try:
                tokens = self.with_placeholders(count)
            except ValueError:  # as in `x ## .0`, which only some spellings make valid
                tokens = [f"{placeholder(position)}_" for position in range(count)]
            self._usages[count] = [Usage(tokens, placeholder(position)) for position in range(count)]
        return self._usages[count]

    def with_parameter_names(self, literal: str) -> str:
        """An argument that is both computed and quoted, as an assertion's is, goes by its parameter's name."""
        for position, parameter in enumerate(self.parameters):
            literal = literal.replace(placeholder(position), parameter)
        return literal
