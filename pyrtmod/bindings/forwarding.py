"""The types of a macro's arguments and result, where it only passes them on to a function."""

from __future__ import annotations

from collections.abc import Sequence

from pyrtmod.cabi.parse.cursor import Cursor
from pyrtmod.cabi.scope import Scope
from pyrtmod.cabi.symbol_table import Export
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.functions import Signature


def forwarded_types(name: str, count: int, scope: Scope) -> tuple[list[CType | None], Signature | None]:
    """The type of each of `count` arguments, or None for one that is more than passed on; and the function's."""
    arguments = [f"__pyrtmod_argument_{index}" for index in range(count)]
    try:
        cursor = Cursor(_bare(scope.expanded([name, "(", *" , ".join(arguments).split(), ")"])))
        found = scope.find(cursor.take())
        passed = [" ".join(_bare(tokens)) for tokens in Cursor(cursor.group()).separated()]
        cursor.expect("")
    except ValueError:  # it does more, or the count is wrong, which the call reports
        found = None
    if not isinstance(found, Export) or not isinstance(found.type, Signature):
        return [None] * count, None
    types = dict(zip(passed, (parameter.type for parameter in found.type.parameters), strict=False))
    return [types.get(argument) for argument in arguments], found.type


def _bare(tokens: Sequence[str]) -> Sequence[str]:
    """Without the parentheses that hold them all."""
    while tokens and tokens[0] == "(" and len(Cursor(tokens).group()) == len(tokens) - 2:
        tokens = tokens[1:-1]
    return tokens
