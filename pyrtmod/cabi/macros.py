"""Macros as Python objects: constants, and callables for those that compute or forward a call."""

from __future__ import annotations

import ctypes
import functools
import keyword
import os

from pyrtmod.arrays.dtypes import plain_scalar
from pyrtmod.cabi.parse import KEYWORDS, Cursor, without_attributes
from pyrtmod.cabi.parse.constants import ConstantEvaluator, Value
from pyrtmod.cabi.preprocess.macros import Macro, expand
from pyrtmod.cabi.scope import Export, Scope
from pyrtmod.cabi.types import CType, Signature, from_ctypes, pointer_to
from pyrtmod.cabi.types.base import RECORDS
from pyrtmod.errors import plural

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.cabi.module import CModule

    Readers = dict[str, Callable[[], Value]]

_ARGUMENT = "__pyrtmod_argument_"
_SEQUENCES = (ctypes._Pointer, ctypes.Array)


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


class _MacroEvaluator(ConstantEvaluator):
    """Works on Python objects too: the macro's arguments, and what the library gives."""

    def __init__(self, tokens: Sequence[str], scope: Scope, names: Readers, is_live: bool) -> None:
        super().__init__(Cursor(tokens), scope, is_live)
        self._names = names

    def named(self, name: str) -> Value:
        is_passed_over = not self.is_live and isinstance(self.scope.find(name), Export)
        if name in self._names and not is_passed_over:
            return self._names[name]()
        return super().named(name)

    def builtin(self, name: str) -> Value | None:
        if name != "__builtin_constant_p":
            return super().builtin(name)
        self.cursor.group()
        return Value.of(0)  # the branch for values that are known only at run time

    def address(self) -> Value:
        content = self.operand().content
        if not self.is_live:
            return Value(0, None)
        if not isinstance(content, (*RECORDS, *_SEQUENCES, ctypes._SimpleCData)):
            raise TypeError(f"& needs a ctypes object, not {content.__class__.__name__}")
        return Value(content if isinstance(content, ctypes.Array) else ctypes.pointer(content), None)

    def element(self, value: Value, index: int) -> Value:
        content = value.content
        if not self.is_live or isinstance(content, bytes):
            return super().element(value, index)
        if index == 0 and (isinstance(content, RECORDS) or callable(content)):
            return value  # either is passed for a pointer to it
        if index < 0 and not isinstance(content, ctypes._Pointer):
            raise IndexError(f"the index {index} is before the start of the array")
        element = Value.of(plain_scalar(content[index]))
        if isinstance(content, _SEQUENCES):
            return element.read_from(from_ctypes(content._type_))
        return element

    def member(self, value: Value, name: str) -> Value:
        if not self.is_live:
            return super().member(value, name)
        record = value.content[0] if isinstance(value.content, _SEQUENCES) else value.content
        if not isinstance(record, RECORDS):
            raise TypeError(f"expected a structure with {name!r}, not {record.__class__.__name__}")
        from pyrtmod.cabi.structures import layout_of

        found = Value.of(getattr(record, name))
        for member, _ in layout_of(from_ctypes(type(record))).named():
            if member.name == name and (member.bits is None or member.bits >= 32):
                return found.read_from(member.type)
        return found

    def call(self, function: Value, arguments: list[Value]) -> Value:
        if not self.is_live or not callable(function.content):
            return super().call(function, arguments)
        result = Value.of(function.content(*(argument.content for argument in arguments)))
        if isinstance(function.type, Signature):
            return result.read_from(function.type.result.type)
        return result


def _reader(module: CModule, name: str, export: Export) -> Callable[[], Value]:
    """A function's does not refer to the module, which could then be freed only by a collection."""
    if isinstance(export.type, Signature):
        return functools.partial(Value, module.get_function(name), export.type)
    module.require_variable(name)
    return lambda: Value.of(module.variable(name).get()).read_from(export.type)


def _bound(name: str, macro: Macro, arguments: Sequence[Any]) -> Readers:
    """The arguments, and the place of the call, for which the macro's own stands in."""
    values = {f"{_ARGUMENT}{index}": plain_scalar(value) for index, value in enumerate(arguments)}
    values |= {"__FILE__": os.fsencode(macro.file), "__LINE__": macro.line}
    values |= dict.fromkeys(("__func__", "__FUNCTION__", "__PRETTY_FUNCTION__"), name.encode())
    return {word: functools.partial(Value.of, value) for word, value in values.items()}


def callable_macro(name: str, module: CModule) -> Callable[..., Any]:
    """Raises ValueError unless its body is an expression over its arguments and the library."""
    import inspect

    scope = module.scope
    macro = scope.definitions.macros[name]
    parameters = list(macro.parameters or ())
    fixed = len(parameters) - macro.is_variadic

    body_for = functools.cache(functools.partial(_body, name, scope))
    body = body_for(len(parameters))
    examples = _bound(name, macro, [1] * len(parameters))
    if any(_ARGUMENT in token and token not in examples for token in body):
        raise ValueError("it works on the spelling of its arguments, with # or ##")
    exports = {token: _reader(module, token, found) for token in body if isinstance(found := scope.find(token), Export)}
    _MacroEvaluator(body, scope, examples | exports, is_live=False).whole()

    def call(*arguments: Any) -> Any:
        if len(arguments) < fixed or (len(arguments) > fixed and not macro.is_variadic):
            raise TypeError(f"{name}() takes {plural(fixed, 'argument')}, not {len(arguments)}")
        names = _bound(name, macro, arguments) | exports
        # Not whole(), so that errors of the functions that it calls come out as they are.
        evaluator = _MacroEvaluator(body_for(len(arguments)), scope, names, is_live=True)
        return evaluator.expression().as_python()

    make = inspect.Parameter
    valid = (f"{word}_" if keyword.iskeyword(word) else word for word in parameters[:fixed])
    shown = [make(word, make.POSITIONAL_ONLY) for word in valid]
    if macro.is_variadic:
        shown.append(make("__VA_ARGS__", make.VAR_POSITIONAL))
    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"#define {name}{macro.definition}"
    vars(call)["__signature__"] = inspect.Signature(shown)
    return call


def _body(name: str, scope: Scope, count: int) -> list[str]:
    arguments = " , ".join(f"{_ARGUMENT}{index}" for index in range(count)).split()
    return expand([name, "(", *arguments, ")"], scope.definitions.macros)


def forwarded_types(name: str, count: int, scope: Scope) -> tuple[list[CType | None], CType | None]:
    """Those of a macro's `count` arguments and its result, where it only passes them on."""
    try:
        cursor = Cursor(_bare(_body(name, scope, count)))
        found = scope.find(cursor.take())
        inside, passed = Cursor(cursor.group()), []
        cursor.expect("")
        while inside.token:
            passed.append(" ".join(_bare(inside.until(","))))
            inside.take()
    except ValueError:  # it does more, or the count is wrong, which the call reports
        found = None
    if not isinstance(found, Export) or not isinstance(found.type, Signature):
        return [None] * count, None
    types = dict(zip(passed, (parameter.type for parameter in found.type.parameters), strict=False))
    return [types.get(f"{_ARGUMENT}{index}") for index in range(count)], found.type.result.type


def _bare(tokens: Sequence[str]) -> Sequence[str]:
    """Without the parentheses that hold them all."""
    while tokens and tokens[0] == "(" and len(Cursor(tokens).group()) == len(tokens) - 2:
        tokens = tokens[1:-1]
    return tokens
