"""A function's body, or a variable's initializer, as Python."""

from __future__ import annotations

import functools

from pyrtmod.cabi.parse.statements import Parser
from pyrtmod.cabi.semantics.builtins import stop
from pyrtmod.cabi.semantics.statements import Analyzer
from pyrtmod.cabi.semantics.typed import Address, Call, Dereference, Label, Place, Steps, Typed, Variable
from pyrtmod.cabi.symbol_table import Export, SymbolTable
from pyrtmod.cabi.translate.emitter import Emitter, root_of
from pyrtmod.cabi.types.base import VOID
from pyrtmod.cabi.types.functions import Signature

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Hashable
    from typing import Any

    from pyrtmod.cabi.translate.emitter import Linker

_NOT_CONSTANT = "its initializer is not a constant"


def translated(export: Export, scope: SymbolTable, linker: Linker, owner: Hashable) -> Callable[..., Any]:
    """A function of raw values, whose static variables belong to `owner`. Raises ValueError."""
    signature, symbols = export.type, SymbolTable(scope)
    assert isinstance(signature, Signature) and export.body
    variables = [Variable(parameter.type) for parameter in signature.parameters]
    for (name, _), variable in zip(export.parameters, variables, strict=True):
        symbols.define(name, variable)
    block = Parser(export.body, symbols.is_type).block()
    body = Analyzer(symbols, export.name, signature.result.type).body(block)

    emitter = Emitter(linker, owner)
    parameters = [emitter.parameter(variable) for variable in variables]
    emitter.effect(body)
    if signature.result.type is not VOID:
        emitter.source.lines.append(
            emitter.source.call(functools.partial(stop, f"the end of {export.name} without a `return`"))
        )
    return emitter.source.function([*parameters, "*rest"] if signature.variadic else parameters)


def run_start(variable: Variable, start: Typed, address: int, linker: Linker, owner: Hashable) -> None:
    """Give the static variable at `address` its first value. Raises ValueError."""
    emitter = _StartEmitter(linker, owner, is_start=True)
    emitter.place_at(variable, address)
    emitter.effect(start)
    try:
        emitter.source.function([])()
    except (ArithmeticError, RuntimeError) as error:
        raise ValueError(f"its initializer has no value: {error}") from None


class _StartEmitter(Emitter):
    """As in C, a static variable starts with a constant. So merely listing names runs no code of the header's."""

    def effect(self, node: Typed) -> None:
        if isinstance(node, Label):
            raise ValueError(_NOT_CONSTANT)
        super().effect(node)

    def call(self, node: Call) -> str:
        raise ValueError(_NOT_CONSTANT)

    def reached(self, place: Place, is_written: bool) -> str:
        if isinstance(place, Dereference) and not isinstance(root_of(place), (Address, Steps)):
            raise ValueError(_NOT_CONSTANT)
        return super().reached(place, is_written)
