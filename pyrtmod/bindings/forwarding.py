"""The types of a macro that only passes its arguments on to a function."""

from __future__ import annotations

from pyrtmod.cabi.preprocess.macros import expand
from pyrtmod.cabi.scope import Export, Scope
from pyrtmod.cabi.types import CType, Signature


def forwarded_types(name: str, count: int, scope: Scope) -> tuple[list[CType | None], CType | None]:
    """Those of `count` arguments and of the result, with None where the macro does more."""
    marks = [f"__pyrtmod_argument_{index}" for index in range(count)]
    try:
        body = _bare(expand([name, "(", *" , ".join(marks).split(), ")"], scope.definitions.macros))
    except ValueError:  # a wrong count, which the call reports
        body = []
    found = scope.find(body[0]) if body and _is_group(body[1:]) else None
    if not isinstance(found, Export) or not isinstance(found.type, Signature):
        return [None] * count, None
    passed = zip(_arguments(body[2:-1]), found.type.parameters, strict=False)
    types = {" ".join(_bare(tokens)): parameter.type for tokens, parameter in passed}
    return [types.get(mark) for mark in marks], found.type.result.type


def _is_group(tokens: list[str]) -> bool:
    """Whether one pair of parentheses holds them all."""
    depth = 0
    for position, token in enumerate(tokens, 1):
        depth += (token == "(") - (token == ")")
        if depth <= 0:
            return token == ")" and position == len(tokens)
    return False


def _bare(tokens: list[str]) -> list[str]:
    while _is_group(tokens):
        tokens = tokens[1:-1]
    return tokens


def _arguments(tokens: list[str]) -> list[list[str]]:
    arguments: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(token)
    return arguments
