"""A macro as a Python callable. It is translated anew for each combination of argument types that it meets."""

from __future__ import annotations

import itertools
import keyword

from pyrtmod.arrays.dtypes import plain_scalar
from pyrtmod.cabi.comments import comment_above
from pyrtmod.cabi.ffi.convert import class_of
from pyrtmod.cabi.macros import PasteError, expand
from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.semantics.expressions import FUNCTION_NAMES, is_builtin
from pyrtmod.cabi.semantics.initializers import initialization
from pyrtmod.cabi.semantics.typed import Steps, Variable
from pyrtmod.cabi.symbol_table import Export, Qualified, SymbolTable
from pyrtmod.cabi.translate.arguments import Meaning, Usage, kind_of, meanings_of, spelling_of
from pyrtmod.cabi.translate.forms import PLACEHOLDER, Fragment, OnlyDeclares, nodes_of, parse_replacement, placeholder
from pyrtmod.cabi.translate.initializer import Initializer
from pyrtmod.cabi.translate.macro_code import MacroAnalyzer, MacroEmitter
from pyrtmod.cabi.translate.source import PythonSource
from pyrtmod.cabi.types.pointers import decayed
from pyrtmod.cabi.types.records import layout_lock
from pyrtmod.errors import in_context, plural

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterator, Sequence
    from typing import Any

    from pyrtmod.cabi.translate.callees import Callees
    from pyrtmod.cabi.types.base import CType

    # Takes what to call for arguments of other meanings, or None, and then the macro's arguments.
    Variant = Callable[..., Any]

_MISSING = object()
_MAX_ATTEMPTS = 64  # combinations of meanings that one call tries
_MAX_VARIANTS = 512  # that one macro keeps
# What an argument that is no value may be: a type, a string literal, an operator or nothing.
_OTHER_TOKENS = ("int", '""', "<", "")


def macro_function(callees: Callees, name: str, is_setter: bool = False) -> Callable[..., Any]:
    """Raises ValueError, with the reason, if no arguments could make that macro work."""
    caller = MacroCaller(callees, name, is_setter)
    caller.require_usable()
    return caller.function()


class MacroCaller:
    """Calls one macro, which takes no arguments if it is not function-like.

    With `is_setter` it takes one, and assigns that to what the macro stands for.
    """

    def __init__(self, callees: Callees, name: str, is_setter: bool = False) -> None:
        self._callees = callees
        self._scope = callees.linker.scope
        self._name = name
        self._macro = macro = callees.linker.scope.definitions.macros[name]
        self._is_setter = is_setter
        self._parameters = ("value",) if is_setter else macro.parameters or ()
        self._fixed = len(self._parameters) - macro.is_variadic
        self._usages: dict[int, list[Usage]] = {}  # by the number of arguments
        self._variants: dict[Hashable, Variant] = {}  # by their kinds, and by their spellings too where those count
        self.by_classes: dict[tuple[type, ...], Variant] = {}  # those that need only the classes, and a guard

    def call(self, *given: Any) -> Any:
        return self.call_typed(*given)[0]

    def call_typed(self, *given: Any) -> tuple[Any, CType | None]:
        """Its result, and the C type of that. A class or an initializer has none."""
        arguments = [plain_scalar(argument) for argument in given if argument is not _MISSING]
        if len(arguments) < self._fixed or (len(arguments) > self._fixed and not self._macro.is_variadic):
            expected = "at least " * self._macro.is_variadic + plural(self._fixed, "argument")
            raise TypeError(f"{self._name}() takes {expected}, not {len(arguments)}")
        kinds = tuple(map(kind_of, arguments))
        variant = self._variants.get(kinds) or self._variants.get(spelled := (kinds, *map(spelling_of, arguments)))
        if variant is None:
            with layout_lock.held():
                variant, meanings = self._translated(arguments)
            if len(self._variants) >= _MAX_VARIANTS:
                self._variants.clear()
            is_general = self._holds_for_kinds(arguments, meanings)
            self._variants[kinds if is_general else spelled] = variant
            if is_general and all(meaning.guard is not None for meaning in meanings):
                self.by_classes[tuple(map(type, arguments))] = variant
        return variant(None, *arguments), vars(variant).get("result_type")

    def _holds_for_kinds(self, arguments: Sequence[Any], meanings: Sequence[Meaning]) -> bool:
        """Whether no spelling had a part in choosing them."""
        rows = zip(arguments, meanings, self._usage_of(len(arguments)), strict=True)
        return not any(
            meaning.tokens is not None or (usage.may_be_type and isinstance(value, (str, bytes)))
            for value, meaning, usage in rows
        )

    # The replacement

    def _replacement(self, arguments: Sequence[Sequence[str]]) -> list[str]:
        if self._is_setter:
            tokens = ["(", self._name, ")", "=", *arguments[0], ";"]
        elif self._macro.parameters is None:
            tokens = [self._name]
        else:
            tokens = [self._name, "(", *[token for each in arguments for token in (",", *each)][1:], ")"]
        return expand(tokens, self._scope.definitions.macros, self._macro.file, self._macro.line)

    def _with_placeholders(self, count: int) -> list[str]:
        return self._replacement([[placeholder(position)] for position in range(count)])

    def _usage_of(self, count: int) -> list[Usage]:
        if count not in self._usages:
            try:
                tokens = self._with_placeholders(count)
            except ValueError:  # as in `x ## .0`, which only some spellings make valid
                tokens = [f"{placeholder(position)}_" for position in range(count)]
            self._usages[count] = [Usage(tokens, placeholder(position)) for position in range(count)]
        return self._usages[count]

    # What can be known without arguments

    def require_usable(self) -> None:
        """Raises ValueError, with the reason, if no arguments could make it work."""
        if not (count := len(self._parameters)):
            self._variants[()] = self.by_classes[()] = self.variant([])
            return
        try:
            tokens = self._with_placeholders(count)
        except ValueError as error:
            if isinstance(error, PasteError) or self._macro.is_variadic:
                return  # it depends on their spelling, or on their number
            raise
        words = sorted({token for token in tokens if PLACEHOLDER in token and token.isidentifier()})
        problem: ValueError | None = None
        for replaced in _replacements_of(words):
            try:
                attempt = [word for token in tokens if (word := replaced.get(token, token))]
                return self._require_runnable(parse_replacement(attempt, self._scope.is_type))
            except ValueError as error:
                if isinstance(error, OnlyDeclares) and not replaced:
                    raise
                # What is wrong with a reading that parses says more than that another does not parse.
                if problem is None or (isinstance(problem, Fragment) and not isinstance(error, Fragment)):
                    problem = error
        assert problem
        raise problem

    def _require_runnable(self, tree: syntax.Expression) -> None:
        nodes = list(nodes_of(tree))
        own = {node.name for node in nodes if isinstance(node, (syntax.Declarator, syntax.Label))}
        own.update(name for node in nodes if isinstance(node, syntax.Tagged) for name, _ in node.enumerators or ())
        if any(isinstance(node, (syntax.Loop, syntax.Switch)) for node in nodes):
            own.update(("break", "continue"))
        for node in nodes:
            if isinstance(node, syntax.Assembly):
                raise ValueError("it has inline assembly")
            if isinstance(node, syntax.Return):
                raise ValueError("it returns from the function that uses it; write that `if` in Python")
            if isinstance(node, syntax.Jump) and node.label not in own:
                raise ValueError("it jumps to a place in the function that uses it")
            if isinstance(node, syntax.Name) and node.name not in own and PLACEHOLDER not in node.name:
                self._require_name(node.name)

    def _require_name(self, name: str) -> None:
        found = self._scope.require(name)
        if isinstance(found, Export) and found.type.is_function:
            self._callees.named(found)
        elif isinstance(found, Export):
            self._callees.linker.address_of(found)
        elif found is None and name not in FUNCTION_NAMES and not is_builtin(name, self._scope):
            if name.startswith("__"):
                raise ValueError(f"it uses {name}, which is not supported")
            raise ValueError(f"it uses {name}, which is not declared; if another header has it, load that one too")

    # Translating

    def _translated(self, arguments: Sequence[Any]) -> tuple[Variant, Sequence[Meaning]]:
        choices = []
        for position, (value, usage) in enumerate(zip(arguments, self._usage_of(len(arguments)), strict=True)):
            try:
                choices.append(meanings_of(value, position, usage, self._scope))
            except (TypeError, OverflowError) as error:
                raise in_context(error, f"{self._name}() argument {position + 1}") from None
        problems = []
        for meanings in itertools.islice(_likeliest_first(choices), _MAX_ATTEMPTS):
            try:
                return self.variant(meanings), meanings
            except (ValueError, RecursionError) as error:
                problems.append(error)
        given = ", ".join(type(argument).__name__ for argument in arguments)
        raise TypeError(f"{self._name}() cannot take ({given}): {self._macro.file}:{self._macro.line}: {problems[0]}")

    def analyzed(self, meanings: Sequence[Meaning]) -> tuple[syntax.Expression, MacroAnalyzer]:
        """Its syntax with those arguments, and an analyzer that knows them. Raises ValueError."""
        symbols, written = SymbolTable(self._scope), []
        for position, meaning in enumerate(meanings):
            name = placeholder(position)
            written.append([name] if meaning.tokens is None else meaning.tokens)
            symbols.define(f"typedef {name}" if isinstance(meaning.entity, Qualified) else name, meaning.entity)
        tokens = [self._shown(token) if token.endswith('"') else token for token in self._replacement(written)]
        return parse_replacement(tokens, symbols.is_type), MacroAnalyzer(symbols, self._name)

    def _shown(self, literal: str) -> str:
        """An argument that is both computed and quoted, as an assertion's is, goes by its parameter's name."""
        for position, parameter in enumerate(self._parameters):
            literal = literal.replace(placeholder(position), parameter)
        return literal

    def variant(self, meanings: Sequence[Meaning]) -> Variant:
        """Raises ValueError if the macro is not valid C with those arguments."""
        tree, analyzer = self.analyzed(meanings)
        if isinstance(tree, syntax.TypeName):
            cls = class_of(analyzer.types.type_of(tree).complete_type(), self._name, may_be_opaque=True)
            return lambda *arguments: cls
        if isinstance(tree, syntax.Braces):
            return _initializer_variant(self._callees, self._name, tree, analyzer, meanings)
        typed = analyzer.body(tree) if isinstance(tree, syntax.Block) else analyzer.expression(tree)
        variant = MacroEmitter(self._callees, object(), meanings).function(typed)
        vars(variant)["result_type"] = decayed(typed.type, typed.const)
        return variant

    # As Python sees it

    def function(self) -> Callable[..., Any]:
        """One that finds its variant by the classes of its arguments, in straight-line code."""
        import inspect

        source, names = PythonSource(), [f"a{position}" for position in range(self._fixed)]
        general, find, listed = source.name_of(self.call), source.name_of(self.by_classes.get), ", ".join(names)
        classes = "".join(f"type({name}), " for name in names)
        source.lines += [
            f"if rest: variant = {find}(({classes}*map(type, rest), ))",
            f"else: variant = {find}(({classes}))",
            f"if variant is None: return {general}({listed}{', ' * bool(names)}*rest)",
            f"if rest: return variant({general}, {listed}{', ' * bool(names)}*rest)",
            f"return variant({general}, {listed})",
        ]
        call = source.function([*(f"{name}={source.name_of(_MISSING)}" for name in names), "*rest"])
        make = inspect.Parameter
        valid = (
            word if word.isidentifier() and not keyword.iskeyword(word) else f"{word.replace('$', '')}_"
            for word in self._parameters
        )
        shown = [
            make(word, make.POSITIONAL_ONLY if i < self._fixed else make.VAR_POSITIONAL) for i, word in enumerate(valid)
        ]
        call.__name__ = call.__qualname__ = self._name
        comment = comment_above(self._macro.file, self._macro.line)
        call.__doc__ = f"#define {self._name}{self._macro.definition}\n\n{comment}".rstrip()
        vars(call).update(__signature__=inspect.Signature(shown), call_typed=self.call_typed)
        return call


def _initializer_variant(
    callees: Callees, name: str, tree: syntax.Braces, analyzer: MacroAnalyzer, meanings: Sequence[Meaning]
) -> Variant:
    """Braces mean nothing until it is known what they initialize."""
    by_type: dict[CType, Variant] = {}

    def content_for(arguments: Sequence[Any], type: CType) -> bytes:
        with layout_lock.held():
            if type not in by_type:
                variable = Variable(type)
                typed = Steps(initialization(variable, tree, analyzer.expression), variable)
                by_type[type] = MacroEmitter(callees, object(), meanings, is_start=True).function(typed, is_raw=True)
        content: bytes = by_type[type](None, *arguments)
        return content

    return lambda otherwise, *arguments: Initializer(name, arguments, content_for)


def _replacements_of(words: list[str]) -> Iterator[dict[str, str]]:
    """First none; then up to two of them as something else than a value; then all."""
    for count in (0, 1, 2):
        for chosen in itertools.combinations(words, count):
            yield from (
                dict(zip(chosen, tokens, strict=True)) for tokens in itertools.product(_OTHER_TOKENS, repeat=count)
            )
    yield from (dict.fromkeys(words, token) for token in _OTHER_TOKENS)


def _likeliest_first(choices: Sequence[Sequence[Meaning]]) -> Iterator[list[Meaning]]:
    """Each combination, by how many of the arguments have another meaning than their first."""
    open_positions = [position for position, meanings in enumerate(choices) if len(meanings) > 1]
    for count in range(len(open_positions) + 1):
        for positions in itertools.combinations(open_positions, count):
            for others in itertools.product(*(choices[position][1:] for position in positions)):
                changed = dict(zip(positions, others, strict=True))
                yield [changed.get(position, meanings[0]) for position, meanings in enumerate(choices)]
