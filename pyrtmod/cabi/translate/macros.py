"""A macro as a Python callable. It is translated anew for each combination of argument types that it meets."""

from __future__ import annotations

import itertools
import keyword

from pyrtmod.arrays.dtypes import plain_scalar
from pyrtmod.cabi.comments import comment_above
from pyrtmod.cabi.ffi.convert import class_of
from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.semantics.initializers import initialization
from pyrtmod.cabi.semantics.typed import Steps, Variable
from pyrtmod.cabi.symbol_table import Qualified, SymbolTable
from pyrtmod.cabi.translate.arguments import Meaning, kind_of, meanings_of, spelling_of
from pyrtmod.cabi.translate.forms import parse_replacement, placeholder
from pyrtmod.cabi.translate.initializer import Initializer
from pyrtmod.cabi.translate.macro_code import MacroAnalyzer, MacroEmitter
from pyrtmod.cabi.translate.replacement import Replacement
from pyrtmod.cabi.translate.source import PythonSource
from pyrtmod.cabi.translate.usability import require_usable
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


def macro_function(callees: Callees, name: str, is_setter: bool = False) -> Callable[..., Any]:
    """Raises ValueError, with the reason, if no arguments could make that macro work."""
    replacement = Replacement(callees.linker.scope, name, is_setter)
    caller = _MacroCaller(callees, replacement)
    if replacement.parameters:
        require_usable(replacement, callees)
    else:
        caller.prepare()
    return caller.function()


class _MacroCaller:
    """Keeps the variants of one macro, and finds the one for each call."""

    def __init__(self, callees: Callees, replacement: Replacement) -> None:
        self._callees = callees
        self._scope = callees.linker.scope
        self._replacement = replacement
        self._name, self._macro = replacement.name, replacement.macro
        self._fixed = len(replacement.parameters) - self._macro.is_variadic
        self._variants: dict[Hashable, Variant] = {}  # by their kinds, and by their spellings too where those count
        self._by_classes: dict[tuple[type, ...], Variant] = {}  # those that need only the classes, and a guard

    def prepare(self) -> None:
        """Translate one that has no parameters. Raises ValueError."""
        self._variants[()] = self._by_classes[()] = self._variant([])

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
                self._by_classes.clear()
            is_general = self._holds_for_kinds(arguments, meanings)
            self._variants[kinds if is_general else spelled] = variant
            if is_general and all(meaning.guard is not None for meaning in meanings):
                self._by_classes[tuple(map(type, arguments))] = variant
        return variant(None, *arguments), vars(variant).get("result_type")

    def _holds_for_kinds(self, arguments: Sequence[Any], meanings: Sequence[Meaning]) -> bool:
        """Whether no spelling had a part in choosing them."""
        rows = zip(arguments, meanings, self._replacement.usages(len(arguments)), strict=True)
        return not any(
            meaning.tokens is not None or (usage.may_be_type and isinstance(value, (str, bytes)))
            for value, meaning, usage in rows
        )

    # Translating

    def _translated(self, arguments: Sequence[Any]) -> tuple[Variant, Sequence[Meaning]]:
        choices = []
        for position, (value, usage) in enumerate(
            zip(arguments, self._replacement.usages(len(arguments)), strict=True)
        ):
            try:
                choices.append(meanings_of(value, position, usage, self._scope))
            except (TypeError, OverflowError) as error:
                raise in_context(error, f"{self._name}() argument {position + 1}") from None
        problems: list[str] = []
        for meanings in itertools.islice(_likeliest_first(choices), _MAX_ATTEMPTS):
            try:
                return self._variant(meanings), meanings
            except (ValueError, RecursionError) as error:
                problems.append(str(error))
        problem = problems[0] if problems else "an argument of ## must be a name or a number"
        given = ", ".join(type(argument).__name__ for argument in arguments)
        raise TypeError(f"{self._name}() cannot take ({given}): {self._macro.file}:{self._macro.line}: {problem}")

    def _analyzed(self, meanings: Sequence[Meaning]) -> tuple[syntax.Expression, MacroAnalyzer]:
        """Its syntax with those arguments, and an analyzer that knows them. Raises ValueError."""
        symbols, written = SymbolTable(self._scope), []
        for position, meaning in enumerate(meanings):
            name = placeholder(position)
            written.append([name] if meaning.tokens is None else meaning.tokens)
            symbols.define(f"typedef {name}" if isinstance(meaning.entity, Qualified) else name, meaning.entity)
        replaced, shown = self._replacement.tokens(written), self._replacement.with_parameter_names
        tokens = [shown(token) if token.endswith('"') else token for token in replaced]
        return parse_replacement(tokens, symbols.is_type), MacroAnalyzer(symbols, self._name)

    def _variant(self, meanings: Sequence[Meaning]) -> Variant:
        """Raises ValueError if the macro is not valid C with those arguments."""
        tree, analyzer = self._analyzed(meanings)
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
        general, find, listed = source.name_of(self.call), source.name_of(self._by_classes.get), ", ".join(names)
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
            for word in self._replacement.parameters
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


def _likeliest_first(choices: Sequence[Sequence[Meaning]]) -> Iterator[list[Meaning]]:
    """Each combination, by how many of the arguments have another meaning than their first."""
    open_positions = [position for position, meanings in enumerate(choices) if len(meanings) > 1]
    for count in range(len(open_positions) + 1):
        for positions in itertools.combinations(open_positions, count):
            for others in itertools.product(*(choices[position][1:] for position in positions)):
                changed = dict(zip(positions, others, strict=True))
                yield [changed.get(position, meanings[0]) for position, meanings in enumerate(choices)]
