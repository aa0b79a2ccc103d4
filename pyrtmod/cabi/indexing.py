"""Cut the preprocessor's lines into declarations, and note which names each defines."""

from __future__ import annotations

from pyrtmod.cabi.definitions import Definitions, SourceText
from pyrtmod.cabi.parse.declarations import has
from pyrtmod.cabi.parse.keywords import ASSERTIONS, ATTRIBUTES, SPECIFIERS, TAGS
from pyrtmod.cabi.parse.statements import Parser
from pyrtmod.cabi.scope import RENAME, Scope, SourceReader
from pyrtmod.cabi.semantics.declarations import PACK
from pyrtmod.cabi.symbol_table import Qualified
from pyrtmod.cabi.types.scalars import Enum

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from pyrtmod.cabi.preprocess.reader import Line

_BRACKETS = (("(", ")"), ("[", "]"), ("{", "}"))


def add_declarations(definitions: Definitions, lines: Iterable[Line], own_file: str = "") -> None:
    """A declaration that cannot be read is kept under its likely name, and fails when it is used.

    In the text of `own_file`, which the user is writing now, one without such a name raises ValueError,
    and so does a second, different definition.
    """
    scope = Scope(definitions)
    for first, last, tokens in _split(lines):
        source = SourceText(first.file, first.line, last.pack, " ".join(tokens))
        if tokens[0] == RENAME:
            _add_object(definitions, tokens[1], source)
        elif tokens[0] not in ASSERTIONS:
            problem = _index(scope, source, tokens)
            if problem and source.file == own_file:
                raise ValueError(f"{source.where}: {problem}")


def _index(scope: Scope, source: SourceText, tokens: list[str]) -> object:
    """Note the names that one declaration defines, and give what is wrong with it."""
    definitions, parser = scope.definitions, Parser(tokens, scope.is_type)
    try:
        declaration = parser.declaration()
    except (ValueError, RecursionError) as error:
        keys, place = _likely_keys(tokens), definitions.add_source(source)
        for key in keys:
            definitions.index.setdefault(key, place)
        is_hopeless = not keys or any(tokens.count(left) != tokens.count(right) for left, right in _BRACKETS)
        return error if is_hopeless else None

    names = [declarator.name for declarator in declaration.declarators]
    is_typedef = has(declaration.specifiers.attributes, "typedef")
    keys = [f"typedef {name}" for name in names] if is_typedef else []
    for tagged in parser.tagged:
        if tagged.name and (tagged.members is not None or tagged.enumerators is not None or tagged.underlying):
            keys.append(f"{tagged.keyword} {tagged.name}")
        keys += (name for name, _ in tagged.enumerators or ())
    objects = [] if is_typedef else names
    problem, position = None, definitions.add_source(source) if keys else None
    for key in keys:
        earlier = definitions.source_of(key)
        if position is not None and (earlier is None or (key.startswith("enum ") and _completes(scope, key, source))):
            definitions.index[key] = position
            scope.entities.pop(key, None)
        elif earlier and earlier.text != source.text and not _agrees(scope, key, source):
            problem = f"{key} is defined differently at {earlier.where}"
    for name in objects:
        position = _add_object(definitions, name, source, position)
        scope.entities.pop(name, None)
    return problem


def _add_object(definitions: Definitions, name: str, source: SourceText, position: int | None = None) -> int | None:
    """A function or a variable that is declared again keeps its earlier text too, which may say more.

    `position` is that of the source if it is stored already, and so is the result.
    """
    earlier = definitions.source_of(name)
    if earlier is None:
        position = definitions.index[name] = definitions.add_source(source) if position is None else position
    elif not f" ; {earlier.text}".endswith(f" ; {source.text}"):
        joined = SourceText(source.file, source.line, source.pack, f"{earlier.text} ; {source.text}")
        definitions.index[name] = definitions.add_source(joined)
    return position


def _meaning(scope: Scope, key: str, source: SourceText) -> object:
    """What a source that is not in the index would make of `key`."""
    reader = SourceReader(scope, source, -1)
    try:
        reader.read()
    except ValueError:
        return None
    return reader.entities.get(key)


def _completes(scope: Scope, key: str, source: SourceText) -> bool:
    return _is_body_for(_meaning(scope, key, source), scope.find(key))


def _agrees(scope: Scope, key: str, source: SourceText) -> bool:
    """Whether a second definition only repeats the first."""
    if "{" in source.text:
        return False
    known, again = scope.find(key), _meaning(scope, key, source)
    if isinstance(known, Qualified) and isinstance(again, Qualified):
        return known.type.name == again.type.name
    return _is_body_for(known, again)


def _is_body_for(whole: object, part: object) -> bool:
    """Whether `part` is as `enum e : char;`, and `whole` agrees with it."""
    return isinstance(whole, Enum) and isinstance(part, Enum) and not part.enumerators and part.basic == whole.basic


def _split(lines: Iterable[Line]) -> Iterator[tuple[Line, Line, list[str]]]:
    """Each declaration's first and last line and its tokens, without the semicolon."""
    tokens: list[str] = []
    braces = 0
    in_body = False
    for line in lines:
        if line.tokens[0] == RENAME:
            yield line, line, line.tokens
            continue
        for token in line.tokens:
            if not tokens:
                first = line
            if token == "{":
                if not braces and tokens == ["extern", '"C"']:
                    tokens = []
                    continue
                in_body = in_body if braces else _ends_in_parameters(tokens)
                braces += 1
            elif token == "}":
                if not braces:
                    continue  # the end of extern "C"
                braces -= 1
            if braces or token != ";":
                tokens.append(token)
            if in_body and line.pack and token in ("struct", "union"):
                tokens += "__declspec", "(", PACK, "(", str(line.pack), ")", ")"
            if tokens and not braces and (in_body or token == ";"):
                yield first, line, tokens
                tokens, in_body = [], False
    if tokens:
        yield first, line, tokens


def _ends_in_parameters(tokens: list[str]) -> bool:
    depth = 0
    for position in range(len(tokens) - 1, 0, -1):
        depth += (tokens[position] == ")") - (tokens[position] == "(")
        if not depth:
            return tokens[position] == "(" and tokens[position - 1] not in ATTRIBUTES and "=" not in tokens
    return False


def _likely_keys(tokens: Sequence[str]) -> list[str]:
    """What a declaration that did not parse was meant to define."""
    keys = [
        f"{keyword} {name}"
        for keyword, name, brace in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if keyword in TAGS and brace == "{"
    ]
    names, depth = [], 0
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        depth += (token in "({[") - (token in ")}]")
        is_outside = not depth and after in ("(", "[", ",", "=", "")
        is_placed = is_outside or (before, after, depth) == ("*", ")", 1)
        if token.isidentifier() and is_placed and token not in SPECIFIERS and before not in ("", *TAGS):
            names.append(token)
    return keys + [f"typedef {name}" if "typedef" in tokens else name for name in names]
