"""Macros and their expansion."""

from __future__ import annotations

import itertools

from pyrtmod.cabi.lexer import SPACE, is_name, spaced_tokens, tokenize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Protocol

    # Unread tokens, the next one last. None marks the end of a macro's replacement.
    Unread = list[str | None]

    class Following(Protocol):
        """The lines after the one that is being expanded."""

        def opens_parenthesis(self) -> bool: ...
        def continued(self) -> list[str] | None: ...


# Far above what real headers need, so that a runaway one is refused soon.
MAX_ARGUMENT_DEPTH = 100  # macro calls within the arguments of macro calls
MAX_LINE_EXPANSION = 4_000_000  # characters that the macros of one line take and make
MAX_TOTAL_EXPANSION = 40_000_000  # those of one header, with all that it includes
_PLACEMARKER = ""  # an empty argument, while `##` may still need it


class PasteError(ValueError):
    """`##` makes no token of these operands, though it may of others."""


class Macro:
    """One #define, made from its text after the name: `(a, b) a + b`, or ` 42`.

    The last parameter of a variadic macro is `__VA_ARGS__`, or the name that stood before `...`.
    """

    __slots__ = ("definition", "file", "line", "parameters", "is_variadic", "_text", "_body")

    def __init__(self, definition: str, file: str = "", line: int = 0) -> None:
        self.definition = definition
        self.file = file
        self.line = line
        self.parameters: tuple[str, ...] | None = None
        self.is_variadic = False
        self._text = definition
        self._body: list[str] | None = None
        if not definition.startswith("("):
            return
        listed, closing, self._text = definition[1:].partition(")")
        if not closing:
            raise ValueError("a macro's parameters have no closing parenthesis")
        names = [name.strip() for name in listed.split(",")] if listed.strip() else []
        if names and names[-1].endswith("..."):
            self.is_variadic = True
            names[-1] = names[-1].removesuffix("...").strip() or "__VA_ARGS__"
        if not all(map(is_name, names)) or len(set(names)) < len(names):
            raise ValueError(f"a macro's parameters must be distinct names, not ({listed})")
        self.parameters = tuple(names)

    @property
    def body(self) -> list[str]:
        """The replacement, with its gaps. Most macros are never used, so it is read late."""
        if self._body is None:
            binding = ("##",) if self.parameters is None else ("#", "##")
            body: list[str] = []
            for token in spaced_tokens(self._text):
                if token == "##" and body[-1:] == [SPACE]:
                    body.pop()
                if token != SPACE or (body and body[-1] not in (SPACE, *binding)):
                    body.append(token)
            self._body = _trimmed(body)
        return self._body


class _Painted(str):
    """A macro's name met within its own replacement, which is never expanded again."""

    __slots__ = ()


class _Call:
    """The arguments of one use of a macro."""

    def __init__(self, name: str, macro: Macro, given: list[list[str]]) -> None:
        parameters = macro.parameters or ()
        if given == [[]] and (not parameters or (macro.is_variadic and len(parameters) == 1)):
            given = []
        self.name = name
        self.has_parameters = macro.parameters is not None
        self.rest = parameters[-1] if macro.is_variadic else None
        self.omits_rest = macro.is_variadic and len(given) == len(parameters) - 1
        if self.omits_rest:
            given = [*given, []]
        if len(given) != len(parameters):
            wanted = f"at least {len(parameters) - 1}" if self.rest else len(parameters)
            raise ValueError(f"the macro {name} takes {wanted} argument(s), but got {len(given)}")
        self.written = dict(zip(parameters, given, strict=True))
        self.expanded: dict[str, list[str]] = {}


class Expander:
    """Replaces macros in tokens that have their gaps.

    `operators` are names such as `defined` and `__LINE__`. Each gets the unread tokens, takes its
    operand from them, and gives the token that stands for both.
    """

    def __init__(self, macros: Mapping[str, Macro]) -> None:
        self.operators: Mapping[str, Callable[[Unread], str]] = {}
        self._macros = macros
        self._active: dict[str, None] = {}  # macros being replaced, the innermost last
        self._depth = 0
        self._spent = 0
        self._allowed = 0

    def expand(self, tokens: list[str], following: Following | None = None) -> list[str]:
        """A macro's call may run over further lines, which `following` gives."""
        # A directive among a call's arguments comes here while that call is still being read.
        outer = self._active, self._depth, self._allowed
        self._active, self._depth = {}, 0
        self._allowed = min(self._spent + MAX_LINE_EXPANSION, MAX_TOTAL_EXPANSION)
        try:
            return self._scan(tokens, following)
        except RecursionError:
            raise ValueError("macros are nested beyond Python's recursion limit") from None
        finally:
            self._active, self._depth, self._allowed = outer

    def operand(self, unread: Unread, name: str) -> list[str]:
        """Take an operator's operand as written: one token, or what is in parentheses."""
        if self._finds_parenthesis(unread, None):
            return self._arguments(name, unread, None, most=1)[0]
        while unread:
            if (token := unread.pop()) and token != SPACE:
                return [token]
        raise ValueError(f"{name} needs an operand")

    def expand_operand(self, tokens: list[str]) -> list[str]:
        """Expand an argument or an operand by itself, as part of the line being expanded."""
        if self._depth >= MAX_ARGUMENT_DEPTH:
            raise ValueError(f"macro calls are nested beyond the limit of {MAX_ARGUMENT_DEPTH} levels")
        self._depth += 1
        expanded = self._scan(tokens, None)
        self._depth -= 1
        return expanded

    def _scan(self, tokens: list[str], following: Following | None) -> list[str]:
        unread: Unread = [*reversed(tokens)]
        done = []
        find, active, operators = self._macros.get, self._active, self.operators
        while unread:
            token = unread.pop()
            if token is None:
                active.popitem()
            elif token == SPACE or (macro := find(token)) is None:
                if token in operators:
                    done.append(operators[token](unread))
                    self._spend(len(done[-1]), token)
                else:
                    done.append(token)
            elif token in active or type(token) is _Painted:
                done.append(_Painted(token))
            elif macro.parameters is None or self._finds_parenthesis(unread, following):
                replacement = self._replacement(token, macro, unread, following)
                active[token] = None
                unread.append(None)
                unread += reversed(replacement)
            else:
                done.append(token)
        return done

    def _replacement(self, name: str, macro: Macro, unread: Unread, following: Following | None) -> list[str]:
        self._spend(len(name) + len(macro.definition), name)
        given = []
        if macro.parameters is not None:
            most = len(macro.parameters) if macro.is_variadic else None
            given = self._arguments(name, unread, following, most)
        elif "##" not in macro.body:
            return macro.body
        replaced = self._substitute(macro.body, _Call(name, macro, given))
        return [token for token in replaced if token != _PLACEMARKER]

    def _finds_parenthesis(self, unread: Unread, following: Following | None) -> bool:
        """Take the `(` that comes next, if one does."""
        has_gap = False
        while unread and unread[-1] in (None, SPACE):
            if unread.pop() is None:
                self._active.popitem()
            else:
                has_gap = True
        if not unread and following is not None and following.opens_parenthesis():
            unread += reversed(following.continued() or [])
        if unread and unread[-1] == "(":
            unread.pop()
            return True
        if has_gap:
            unread.append(SPACE)
        return False

    def _arguments(self, name: str, unread: Unread, following: Following | None, most: int | None) -> list[list[str]]:
        """Read up to the closing parenthesis. Argument number `most` takes all further commas."""
        arguments: list[list[str]] = [[]]
        depth = 0
        while True:
            if not unread:
                line = following.continued() if following else None
                if line is None:
                    raise ValueError(f"the arguments of {name} have no closing parenthesis")
                unread += [*reversed(line), SPACE]
            token = unread.pop()
            if token is None:
                self._active.popitem()
            elif token == ")" and not depth:
                self._spend(sum(map(_size, arguments)), name)
                return [_trimmed(argument) for argument in arguments]
            elif token == "," and not depth and len(arguments) != most:
                arguments.append([])
            else:
                depth += (token == "(") - (token == ")")
                arguments[-1].append(_Painted(token) if token in self._active else token)

    def _substitute(self, body: list[str], call: _Call) -> list[str]:
        if body and "##" in (body[0], body[-1]):
            raise ValueError(f"## cannot start or end the macro {call.name}")
        done: list[str] = []
        position = 0
        while position < len(body):
            pastes = position > 0 and body[position - 1] == "##"
            token = body[position]
            position += 1
            if token == "##":
                continue
            quotes = token == "#" and call.has_parameters
            if quotes and position < len(body):
                token = body[position]
                position += 1

            if token in call.written:
                as_written = quotes or pastes or body[position : position + 1] == ["##"]
                piece = call.written[token] if as_written else self._expanded(token, call)
                self._spend(_size(piece), call.name)
            elif token == "__VA_OPT__" and call.rest:
                optional, position = parenthesized(body, position, token)
                if token in optional:
                    raise ValueError(f"__VA_OPT__ is nested in the macro {call.name}")
                has_rest = bool(_trimmed(self._expanded(call.rest, call)))
                piece = self._substitute(optional, call) if has_rest else []
            elif quotes:
                raise ValueError(f"# is not followed by a parameter in the macro {call.name}")
            else:
                piece = [token]

            if quotes:
                piece = [quoted(piece)]
            if not pastes:
                done += piece or [_PLACEMARKER]
            elif token == call.rest and done[-1] == "," and not quotes:
                # GNU's `, ## __VA_ARGS__` pastes nothing, and drops a comma that nothing follows.
                done[-1:] = [_PLACEMARKER] if call.omits_rest else [",", *piece]
            elif piece:
                done[-1:] = [self._pasted(done[-1], piece[0], call.name), *piece[1:]]
        return done

    def _expanded(self, parameter: str, call: _Call) -> list[str]:
        if parameter not in call.expanded:
            call.expanded[parameter] = self.expand_operand(call.written[parameter])
        return call.expanded[parameter]

    def _pasted(self, left: str, right: str, name: str) -> str:
        if _PLACEMARKER in (left, right):
            return left or right
        self._spend(len(left), name)  # a chain of pastes reads its start again each time
        tokens = spaced_tokens(left + right)
        if len(tokens) != 1 or tokens[0] in (SPACE, "/*"):
            raise PasteError(f"pasting {left} and {right} in the macro {name} gives no valid token")
        return tokens[0]

    def _spend(self, count: int, name: str) -> None:
        """Characters are counted and not tokens, since `#` and `##` can double a token's size."""
        self._spent += count
        if self._spent > self._allowed:
            if self._spent > MAX_TOTAL_EXPANSION:
                limit = f"{MAX_TOTAL_EXPANSION} characters for one header"
            else:
                limit = f"{MAX_LINE_EXPANSION} characters for one line"
            raise ValueError(f"the macro {name} expands beyond the limit of {limit}")


def expand(tokens: list[str], macros: Mapping[str, Macro], file: str = "", line: int = 0) -> list[str]:
    """Replace every macro in `tokens`, as if they stood at that line of that file.

    Raises ValueError for a wrong call, or past a limit.
    """
    spaced: list[str] = []
    for token in tokens:
        # The gaps are lost, so `#` gets one only where two tokens would otherwise merge.
        if spaced and tokenize(spaced[-1] + token) != [spaced[-1], token]:
            spaced.append(SPACE)
        spaced.append(token)
    expander, counter = Expander(macros), itertools.count()

    def drop_pragma(unread: Unread) -> str:
        operand = "".join(expander.operand(unread, "_Pragma"))
        if operand.lstrip('" ').startswith(("pack", "scalar_storage_order")):
            raise ValueError("it changes the layout of structures with a pragma")
        return SPACE

    expander.operators = {
        "__FILE__": lambda _: string_literal(file),
        "__LINE__": lambda _: str(line),
        "__COUNTER__": lambda _: str(next(counter)),
        **dict.fromkeys(("_Pragma", "__pragma"), drop_pragma),
    }
    return plain(expander.expand(spaced))


def string_literal(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def plain(tokens: list[str]) -> list[str]:
    """Without gaps and paint."""
    return [str(token) for token in tokens if token != SPACE]


def quoted(tokens: list[str]) -> str:
    """The string literal that `#` makes."""
    pieces: list[str] = []
    for token in _trimmed([token for token in tokens if token != _PLACEMARKER]):
        if token[-1] in "\"'":
            pieces.append(token.replace("\\", "\\\\").replace('"', '\\"'))
        elif token != SPACE or pieces[-1] != SPACE:
            pieces.append(token)
    return '"' + "".join(pieces) + '"'


def parenthesized(tokens: list[str], start: int, name: str) -> tuple[list[str], int]:
    """What is in the parentheses that follow `name` at `start`, and the position after them."""
    if tokens[start : start + 1] == [SPACE]:
        start += 1
    depth = 0
    for end in range(start, len(tokens)) if tokens[start : start + 1] == ["("] else ():
        depth += (tokens[end] == "(") - (tokens[end] == ")")
        if not depth:
            return _trimmed(tokens[start + 1 : end]), end + 1
    raise ValueError(f"{name} needs an operand in parentheses")


def _size(tokens: list[str]) -> int:
    return sum(map(len, tokens))


def _trimmed(tokens: list[str]) -> list[str]:
    start, end = 0, len(tokens)
    while start < end and tokens[start] == SPACE:
        start += 1
    while start < end and tokens[end - 1] == SPACE:
        end -= 1
    return tokens[start:end]
