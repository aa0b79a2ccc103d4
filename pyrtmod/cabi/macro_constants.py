"""The value of an object-like macro."""

from __future__ import annotations

from pyrtmod.cabi.parse.arithmetic import Value
from pyrtmod.cabi.parse.attributes import KEYWORDS, without_attributes
from pyrtmod.cabi.parse.constants import ConstantEvaluator
from pyrtmod.cabi.parse.cursor import Cursor
from pyrtmod.cabi.scope import Export
from pyrtmod.cabi.types import pointer_to

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.cabi.module import CModule


class _Evaluator(ConstantEvaluator):
    """The address of a variable is a constant too, as in MPI's `(&ompi_mpi_comm_world)`."""

    def __init__(self, tokens: list[str], module: CModule) -> None:
        super().__init__(Cursor(tokens), module.scope)
        self._module = module

    def address(self) -> Value:
        name = self.cursor.take()
        found = self.scope.find(name)
        if not isinstance(found, Export):
            return super().address()
        if self._module.library is None:
            self.cursor.fail("an address means nothing outside an isolated module's process")
        self._module.require_variable(name)
        return Value(self._module.get_symbol(found.symbol), pointer_to(found.type))


def constant_or_type(tokens: list[str], module: CModule) -> Any:
    """Raises ValueError. A macro that calls a function is no constant, so reading runs no code."""
    if all(token in KEYWORDS for token in without_attributes(tokens)):
        raise ValueError("it is empty, or only qualifies a declaration")
    if _Evaluator(tokens, module).type_name():
        return module.type(" ".join(tokens))
    return _Evaluator(tokens, module).whole().as_python()
