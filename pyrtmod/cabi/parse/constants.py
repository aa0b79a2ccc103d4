"""Expressions that use a scope's names."""

from __future__ import annotations

from pyrtmod.cabi.parse.arithmetic import Value
from pyrtmod.cabi.parse.cursor import Cursor
from pyrtmod.cabi.parse.declarators import TypeParser
from pyrtmod.cabi.parse.expressions import Evaluator
from pyrtmod.cabi.scope import Export, Scope
from pyrtmod.cabi.types import CType


class ConstantEvaluator(Evaluator):
    """Knows types and enumerators. Functions and variables have a type here, but no value."""

    def __init__(self, cursor: Cursor, scope: Scope, is_live: bool = True) -> None:
        super().__init__(cursor)
        self.scope = scope
        self.is_live = is_live

    def type_name(self) -> CType | None:
        parser = TypeParser(self.cursor, self.scope)
        if self.cursor.token == "__extension__" or not parser.starts_type(self.cursor.token):
            return None
        return parser.declaration().complete_type()

    def named(self, name: str) -> Value:
        found = self.scope.find(name)
        if isinstance(found, Value):
            return found
        if not isinstance(found, Export):
            self.cursor.fail(f"{name!r} is not defined")
        if self.is_live:
            self.cursor.fail(f"{name!r} is not a constant")
        return Value(0, found.type)
