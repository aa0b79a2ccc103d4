"""What a macro's name gives in Python: a constant, a class, an initializer, a callable, or a value to compute."""

from __future__ import annotations

import contextlib

from pyrtmod.cabi.constants import NotConstant, python_constant
from pyrtmod.cabi.ffi.convert import class_of
from pyrtmod.cabi.macros import expand
from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.semantics.statements import Analyzer
from pyrtmod.cabi.semantics.typed import Place
from pyrtmod.cabi.translate.forms import OnlyDeclares, parse_replacement

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.cabi.scope import Scope
    from pyrtmod.cabi.types.base import CType


class Computed:
    """Stands for a macro without parameters that has a value only when it is run, as `errno` has.

    Its `type` is None for braces.
    """

    def __init__(self, type: CType | None, can_be_set: bool = False) -> None:
        self.type = type
        self.can_be_set = can_be_set


def value_of_macro(name: str, scope: Scope) -> Any:
    """That of one without parameters, or `Computed`. No code is run. Raises ValueError if it has none."""
    macro = scope.definitions.macros[name]
    if not (tokens := expand([name], scope.definitions.macros, macro.file, macro.line)):
        raise OnlyDeclares("it is empty")
    tree, analyzer = parse_replacement(tokens, scope.is_type), Analyzer(scope, name)
    if isinstance(tree, syntax.TypeName):
        return class_of(analyzer.types.type_of(tree).complete_type(), name, may_be_opaque=True)
    if isinstance(tree, syntax.Braces):
        if tokens[0] != "{":  # a list, which is for use within braces
            with contextlib.suppress(NotConstant):
                return tuple(python_constant(analyzer.expression(item)) for _, item in tree.items)
        return Computed(None)
    typed = analyzer.expression(tree)
    try:
        constant = python_constant(typed)
    except NotConstant:
        return Computed(typed.type, isinstance(typed, Place) and not typed.const)
    if tokens != scope.expanded([name]):  # as __LINE__ makes them
        raise ValueError("its value depends on the file and line where it is used")
    return constant
