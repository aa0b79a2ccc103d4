"""Function-like macros that only compute, or forward to a function, as callables."""

from __future__ import annotations

import functools
import inspect
import keyword
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any

from pyrtmod.arrays.exchange import plain_scalar
from pyrtmod.cabi.parse.arithmetic import Value
from pyrtmod.cabi.parse.constants import ConstantEvaluator
from pyrtmod.cabi.parse.cursor import Cursor
from pyrtmod.cabi.parse.expressions import Evaluator
from pyrtmod.cabi.preprocess.macros import expand
from pyrtmod.cabi.scope import Export, Scope
from pyrtmod.cabi.types import Signature
from pyrtmod.errors import plural

_ARGUMENT = "__pyrtmod_argument_"


class _MacroEvaluator(ConstantEvaluator):
    def __init__(
        self, tokens: Sequence[str], scope: Scope, values: dict[str, Value], is_live: bool
    ) -> None:
        super().__init__(Cursor(tokens), scope, is_live)
        self._values = values

    def named(self, name: str) -> Value:
        return self._values.get(name) or super().named(name)

    def result(self) -> Any:
        """Errors of the functions that it calls come out as they are."""
        return Evaluator.whole(self).as_python()


def callable_macro(
    name: str, scope: Scope, function_named: Callable[[str], Any]
) -> Callable[..., Any]:
    """Raises ValueError unless its body is an expression over its arguments and functions."""
    macro = scope.definitions.macros[name]
    parameters = list(macro.parameters or ())
    fixed = len(parameters) - macro.is_variadic

    @functools.cache
    def body_for(count: int) -> list[str]:
        arguments = " , ".join(f"{_ARGUMENT}{index}" for index in range(count)).split()
        return expand([name, "(", *arguments, ")"], scope.definitions.macros)

    body = body_for(len(parameters))
    examples = {f"{_ARGUMENT}{index}": Value.of(1) for index in range(len(parameters))}
    if any(_ARGUMENT in token and token not in examples for token in body):
        raise ValueError("it works on the spelling of its arguments, with # or ##")
    functions = {
        token: Value(function_named(token), None)
        for token in body
        if isinstance(found := scope.find(token), Export) and isinstance(found.type, Signature)
    }
    _MacroEvaluator(body, scope, examples | functions, is_live=False).whole()

    def call(*arguments: Any) -> Any:
        if len(arguments) < fixed or (len(arguments) > fixed and not macro.is_variadic):
            raise TypeError(f"{name}() takes {plural(fixed, 'argument')}, not {len(arguments)}")
        values = {f"{_ARGUMENT}{i}": Value.of(plain_scalar(a)) for i, a in enumerate(arguments)}
        return _MacroEvaluator(body_for(len(arguments)), scope, values | functions, True).result()

    shown = [Parameter(_python_name(p), Parameter.POSITIONAL_ONLY) for p in parameters[:fixed]]
    if macro.is_variadic:
        shown.append(Parameter("__VA_ARGS__", Parameter.VAR_POSITIONAL))
    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"#define {name}{macro.definition}"
    vars(call)["__signature__"] = inspect.Signature(shown)
    return call


def _python_name(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name
