"""What can be known of a macro before it has arguments: whether any could make it work."""

from __future__ import annotations

import itertools

from pyrtmod.cabi.macros import PasteError
from pyrtmod.cabi.parse import syntax
from pyrtmod.cabi.semantics.expressions import FUNCTION_NAMES, is_builtin
from pyrtmod.cabi.symbol_table import Export
from pyrtmod.cabi.translate.forms import PLACEHOLDER, Fragment, OnlyDeclares, nodes_of, parse_replacement

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyrtmod.cabi.translate.callees import Callees
    from pyrtmod.cabi.translate.replacement import Replacement

# What an argument that is no value may be: a type, a string literal or an operator.
_OTHER_TOKENS = ("int", '""', "<")


def require_usable(replacement: Replacement, callees: Callees) -> None:
    """Raises ValueError, with the reason, if no arguments could make it work."""
    try:
        tokens = replacement.with_placeholders(len(replacement.parameters))
    except ValueError as error:
        if isinstance(error, PasteError) or replacement.macro.is_variadic:
            return  # it depends on their spelling, or on their number
        raise
    words = sorted({token for token in tokens if PLACEHOLDER in token and token.isidentifier()})
    problem: ValueError | None = None
    for replaced in _replacements_of(words):
        try:
            attempt = [replaced.get(token, token) for token in tokens]
            return _require_runnable(parse_replacement(attempt, callees.linker.scope.is_type), callees)
        except ValueError as error:
            if isinstance(error, OnlyDeclares) and not replaced:
                raise
            # What is wrong with a reading that parses says more than that another does not parse.
            if problem is None or (isinstance(problem, Fragment) and not isinstance(error, Fragment)):
                problem = error
    assert problem
    raise problem


def _require_runnable(tree: syntax.Expression, callees: Callees) -> None:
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
            _require_name(node.name, callees)


def _require_name(name: str, callees: Callees) -> None:
    found = callees.linker.scope.require(name)
    if isinstance(found, Export) and found.type.is_function:
        callees.named(found)
    elif isinstance(found, Export):
        callees.linker.address_of(found)
    elif found is None and name not in FUNCTION_NAMES and not is_builtin(name, callees.linker.scope):
        if name.startswith("__"):
            raise ValueError(f"it uses {name}, which is not supported")
        raise ValueError(f"it uses {name}, which is not declared; if another header has it, load that one too")


def _replacements_of(words: list[str]) -> Iterator[dict[str, str]]:
    """First none; then up to two of them as something else than a value; then all."""
    for count in (0, 1, 2):
        for chosen in itertools.combinations(words, count):
            yield from (
                dict(zip(chosen, tokens, strict=True)) for tokens in itertools.product(_OTHER_TOKENS, repeat=count)
            )
    yield from (dict.fromkeys(words, token) for token in _OTHER_TOKENS)
