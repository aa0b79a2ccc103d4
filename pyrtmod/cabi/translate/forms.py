"""What a macro's replacement is, as far as its syntax says: a value, a type, a statement or an initializer."""

from __future__ import annotations

import contextlib

from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.parse.cursor import Cursor, ParseError
from pyrtmod.cabi.parse.declarations import without_attributes
from pyrtmod.cabi.parse.keywords import ASM, ASSERTIONS, QUALIFIERS
from pyrtmod.cabi.parse.statements import Parser

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

PLACEHOLDER = "__pyrtmod_"  # how the names start that stand for a macro's arguments


class OnlyDeclares(ValueError):
    """A macro is for writing declarations, so there is nothing to call."""


class Fragment(ValueError):
    """A macro is only part of an expression or a statement."""


class DeclarationFragment(OnlyDeclares, Fragment):
    pass


def placeholder(position: int) -> str:
    return f"{PLACEHOLDER}{position}_"


def parse_replacement(tokens: Sequence[str], is_type: Callable[[str], bool]) -> syntax.Expression:
    """A `TypeName`, `Braces`, a `Block` that has no value, or any other expression.

    A list such as `1, 2, 3` gives `Braces` too. Raises ValueError if it is none of these.
    """
    if tokens and tokens[0] in ASM:
        raise ValueError("it has inline assembly")
    if tokens and all(token in QUALIFIERS for token in without_attributes(tokens)):
        raise DeclarationFragment("it only qualifies a declaration")
    if tokens and tokens[0] in ASSERTIONS:
        raise OnlyDeclares("it is an assertion for the compiler")
    is_list = "," in tokens and ";" not in tokens and len(Cursor(tokens).separated()) > 1
    with contextlib.suppress(ParseError):
        parser = Parser(["{", *tokens, "}"] if is_list else tokens, is_type)
        if parser.starts_type():
            whole: syntax.Expression = parser.type_name()
        else:
            whole = parser.initializer() if parser.token == "{" else parser.expression()
        if not parser.token and not (isinstance(whole, syntax.TypeName) and whole.declarator.name):
            return whole
    return _statements(tokens, is_type)


def _statements(tokens: Sequence[str], is_type: Callable[[str], bool]) -> syntax.Block:
    def parse(*ending: str) -> syntax.Block:
        parser = Parser(["{", *tokens, *ending, "}"], is_type)
        block = parser.block()
        parser.expect("")
        return block

    try:
        block = parse(";")
    except ParseError:
        if Parser(tokens, is_type).starts_type():
            raise DeclarationFragment("it is part of a declaration") from None
        raise Fragment(
            "it is only a part of an expression or a statement; write what it stands for in Python"
        ) from None
    if tokens and tokens[-1] not in (";", "}", "return") and not isinstance(block.statements[-1], syntax.Assembly):
        with contextlib.suppress(ParseError):
            parse("0", ";")
            raise ValueError("it is the head of a loop or a condition, and needs a body; write that in Python")
    kinds = {type(statement) for statement in block.statements if not _is_empty(statement)}
    if kinds == {syntax.Declaration}:
        raise OnlyDeclares("it only declares things")
    return syntax.Block([*block.statements, syntax.Block([])])


def _is_empty(statement: syntax.Statement) -> bool:
    return isinstance(statement, syntax.Block) and not statement.statements


def nodes_of(tree: object) -> Iterator[object]:
    """It and everything in it."""
    pending = [tree]
    for node in pending:
        if isinstance(node, (list, tuple)):
            pending += node
        elif type(node).__module__ == syntax.__name__:
            yield node
            pending += vars(node).values()
