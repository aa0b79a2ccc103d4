"""The condition of an #if."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.parse.statements import Parser
from pyrtmod.cabi.semantics.expressions import ExpressionAnalyzer
from pyrtmod.cabi.semantics.operations import converted
from pyrtmod.cabi.semantics.typed import Constant, Typed
from pyrtmod.cabi.symbol_table import SymbolTable
from pyrtmod.cabi.types.scalars import Integer
from pyrtmod.cabi.types.standard import INTEGERS

_SIGNED, _UNSIGNED = INTEGERS["intmax_t"], INTEGERS["uintmax_t"]


def is_true(tokens: Sequence[str]) -> bool:
    """Its macros are already replaced, and every name that is left is 0. Raises ValueError."""
    for name, following in itertools.pairwise(tokens):
        if following == "(" and name.isidentifier():
            raise ValueError(f"{name} is used as a function-like macro, but is not defined as one")
    return _is_true(tuple("0" if token.isidentifier() else token for token in tokens))


@functools.lru_cache(1024)  # most are as `! 0 && 1`
def _is_true(tokens: Sequence[str]) -> bool:
    parser = Parser(tokens, lambda name: False)
    condition = parser.expression()
    parser.expect("")
    return bool(_Analyzer(SymbolTable()).expression(condition).as_integer())


class _Analyzer(ExpressionAnalyzer):
    """Here every integer has 64 bits."""

    def expression(self, node: syntax.Expression) -> Typed:
        typed = super().expression(node)
        if not isinstance(node, syntax.Literal):
            return typed
        if not isinstance(typed, Constant) or not isinstance(typed.type, Integer):
            raise ValueError("#if takes integers only")
        spelling = node.tokens[0].lower()
        is_unsigned = typed.value > _SIGNED.high or (spelling[0].isdecimal() and "u" in spelling)
        return Constant(_UNSIGNED if is_unsigned else _SIGNED, typed.value)

    def binary(self, symbol: str, left: Typed, right: Typed) -> Typed:
        result = super().binary(symbol, left, right)
        return converted(result, _SIGNED) if result.type.size < _SIGNED.size else result
