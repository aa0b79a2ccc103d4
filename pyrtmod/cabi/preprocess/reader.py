"""Following a header's directives, and handing out its other lines with their macros replaced."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from pyrtmod.cabi.lexer import BLANKS, is_name, spaced_tokens, tokenize
from pyrtmod.cabi.macros import Expander, Macro, parenthesized, plain, string_literal
from pyrtmod.cabi.preprocess import features
from pyrtmod.cabi.preprocess.conditions import is_true
from pyrtmod.cabi.preprocess.files import MAX_FILE_BYTES, Header, Search, is_path
from pyrtmod.cabi.preprocess.lines import CONTINUING, OPENING, LocatedError, SourceLine, SourceLines
from pyrtmod.cabi.preprocess.pragmas import LayoutPragmas
from pyrtmod.errors import NotFoundError

if TYPE_CHECKING:
    from pyrtmod.cabi.macros import Unread

# Far above what real headers need. They count over one header with all that it includes.
MAX_INCLUDE_DEPTH = 200
MAX_INCLUDES = 50_000
MAX_TOTAL_CHARACTERS = 32 << 20  # without comments and false branches

_NAME = re.compile(r"(?!\d)[\w$]+")
_HEADER_NAME = re.compile(r'<[^>]+>|"[^"]+"')
_BLANKS_TO_SPACES = str.maketrans(dict.fromkeys(BLANKS, " "))
_PRAGMA_OPERATORS = frozenset(["_Pragma", "__pragma"])
_IGNORED = frozenset(["endif", "warning", "ident", "sccs", "assert", "unassert"])


class Line(NamedTuple):
    """C text; or `redefine_extname old new`, for that pragma."""

    tokens: list[str]
    file: str
    line: int
    pack: int  # the #pragma pack in force, or 0


@dataclass
class _OpenFile:
    header: Header
    source: SourceLines
    label: str  # its path, unless #line has changed it
    position: int = 0  # the index of the next line
    number: int = 0  # of the line being read
    shift: int = 0  # what #line adds to line numbers


class Preprocessor:
    """Reads headers, and keeps `macros` and `once` (the files with #pragma once) up to date.

    Afterwards `files` has the content of every file read, and `absent` every path that was tried
    and is no file. The built-in headers are in neither.
    """

    def __init__(self, macros: MutableMapping[str, Macro], folders: list[str], once: set[str]) -> None:
        self.macros = macros
        self.once = once
        self._search = Search(folders, is_windows="_WIN32" in macros)
        self.files, self.absent = self._search.files, self._search.absent
        self._source = cache(SourceLines)
        self._layout = LayoutPragmas(is_apple="__APPLE__" in macros)
        self._renamings: list[Line] = []  # not yet handed out
        self._pushed_macros: dict[str, list[Macro | None]] = {}
        counter = itertools.count()
        has_attribute = partial(features.has_attribute, macros)
        self._operators: dict[str, Callable[[Unread], str]] = {
            "__FILE__": lambda _: string_literal(self._file.label),
            "__FILE_NAME__": lambda _: string_literal(os.path.basename(self._file.label)),
            "__BASE_FILE__": lambda _: string_literal(self._open[0].label),
            "__LINE__": lambda _: str(self._file.number),
            "__INCLUDE_LEVEL__": lambda _: str(len(self._open) - 1),
            "__COUNTER__": lambda _: str(next(counter)),
            "__has_include": partial(self._has_include, False),
            "__has_include_next": partial(self._has_include, True),
            "__has_attribute": partial(self._has_feature, has_attribute),
            "__has_cpp_attribute": partial(self._has_feature, has_attribute),
            "__has_c_attribute": partial(self._has_feature, features.has_c_attribute),
            "__has_builtin": partial(self._has_feature, features.has_builtin),
        }
        self._condition_operators = {**self._operators, "defined": self._defined}

    def include(self, name: str) -> Iterator[Line]:
        """The lines of a header, given by a bare name or by a path."""
        places = [(os.getcwd(), 0)] if is_path(name) else self._search.places(name, None, 0)
        header = self._search.find(name, places)
        if header is None and is_path(name):
            raise NotFoundError(f"there is no header at {os.path.abspath(name)}")
        if header is None:
            remedy = "name its folder in include_dirs"
            if os.path.isfile(name):
                remedy = f"the working directory is never searched; write ./{name} for the file there"
            raise NotFoundError(f"{_not_found(name, places)}\n{remedy}")
        yield from self._lines(header)

    def read(self, text: str, label: str) -> Iterator[Line]:
        """The lines of `text`, which errors call `label`."""
        if len(text) > MAX_FILE_BYTES:
            raise ValueError(f"{label} is beyond the limit of {MAX_FILE_BYTES} bytes")
        yield from self._lines(Header(label, text, None, 0))

    @property
    def _file(self) -> _OpenFile:
        return self._open[-1]

    def _lines(self, header: Header) -> Iterator[Line]:
        self._open: list[_OpenFile] = []
        self._includes = self._characters = 0
        self._expander = Expander(self.macros)
        self._expander.operators = self._operators
        try:
            self._enter(header)
            while self._open:
                tokens = self.continued()
                if tokens is None:
                    self._open.pop()
                else:
                    yield from self._expanded_lines(tokens)
                while self._renamings:
                    yield self._renamings.pop(0)
        except ValueError as error:
            if self._open:
                error = _located(error, self._file.label, self._file.number)
            raise ValueError(str(error)) from None

    def opens_parenthesis(self) -> bool:
        file = self._file
        upcoming = file.source.lines[file.position : file.position + 1]
        return any(line.directive is None and line.text.startswith("(") for line in upcoming)

    def continued(self) -> list[str] | None:
        """Obey directives up to the next line of text and give that; None at a file's end."""
        while (file := self._file).position < len(file.source.lines):
            line = self._take(file)
            if line.directive is None:
                return spaced_tokens(line.text)
            try:
                self._obey(line.directive, line.text)
            except ValueError as error:
                raise _located(error, file.label, file.number) from None
        return None

    def _take(self, file: _OpenFile) -> SourceLine:
        line = file.source.lines[file.position]
        file.position += 1
        file.number = line.number + file.shift
        self._characters += len(line.directive or "#") + len(line.text)
        if self._characters > MAX_TOTAL_CHARACTERS:
            raise ValueError(f"the headers are beyond the limit of {MAX_TOTAL_CHARACTERS} characters")
        return line

    def _expanded_lines(self, written: list[str]) -> Iterator[Line]:
        """One line, unless pragmas cut it into parts that may be packed differently."""
        label, number = self._file.label, self._file.number
        try:
            tokens = plain(self._expander.expand(written, self))
        except ValueError as error:
            raise _located(error, label, number) from None
        start = 0
        if not _PRAGMA_OPERATORS.isdisjoint(tokens):
            for position, token in enumerate(tokens):
                if token in _PRAGMA_OPERATORS and position >= start:
                    if position > start:
                        yield Line(self._layout.applied(tokens[start:position]), label, number, self._layout.pack)
                    start = self._pragma_operator(tokens, position)
        if start < len(tokens):
            yield Line(self._layout.applied(tokens[start:]), label, number, self._layout.pack)

    def _obey(self, directive: str, text: str) -> None:
        if directive == "define":
            self._define(text)
        elif directive in OPENING:
            while directive not in ("else", "endif") and not self._holds(directive, text):
                line = self._skip_branch()
                directive, text = line.directive or "", line.text
        elif directive in CONTINUING:
            while self._skip_branch().directive != "endif":
                pass
        elif directive == "undef":
            self.macros.pop(_macro_name(directive, text), None)
        elif directive in ("include", "include_next", "import"):
            self._include(directive, text)
        elif directive == "pragma":
            self._pragma(tokenize(text))
        elif directive == "error":
            raise ValueError(f"#error {text}")
        elif directive == "line":
            self._renumber(plain(self._expander.expand(spaced_tokens(text))))
        elif directive.isdecimal():  # as a preprocessor's own output has them
            self._renumber([directive, *tokenize(text)])
        elif directive not in _IGNORED and (directive or text):
            raise ValueError(f"#{directive or text} is not a directive")

    def _define(self, text: str) -> None:
        name = _macro_name("define", text)
        if name == "defined":
            raise ValueError("defined cannot be the name of a macro")
        definition = text[len(name) :]
        if definition.startswith("("):
            parameters, closing, body = definition.partition(")")
            definition = parameters.translate(_BLANKS_TO_SPACES) + closing + body
        self.macros[name] = Macro(definition, self._file.label, self._file.number)

    def _renumber(self, tokens: list[str]) -> None:
        if not tokens or not tokens[0].isdecimal():
            raise ValueError("#line needs a line number")
        file = self._file
        file.shift += int(tokens[0]) - (file.number + 1)
        if len(tokens) > 1:
            file.label = _unquoted(tokens[1])

    # Conditions

    def _skip_branch(self) -> SourceLine:
        """Gives the directive that ends it."""
        file = self._file
        file.position = file.source.branch_ends[file.position - 1]
        return self._take(file)

    def _holds(self, directive: str, text: str) -> bool:
        if directive.endswith("def"):
            return self._is_defined(_macro_name(directive, text)) != directive.endswith("ndef")
        self._expander.operators = self._condition_operators
        tokens = plain(self._expander.expand(spaced_tokens(text)))
        self._expander.operators = self._operators
        if not tokens:
            raise ValueError(f"#{directive} needs a condition")
        return is_true(tokens)

    def _is_defined(self, name: str) -> bool:
        return name in self.macros or name in self._operators or name == "_Pragma"

    def _defined(self, unread: Unread) -> str:
        operand = self._expander.operand(unread, "defined")
        if len(operand) != 1 or not is_name(operand[0]):
            raise ValueError("defined needs the name of a macro")
        return str(int(self._is_defined(operand[0])))

    def _has_feature(self, answer: Callable[[str], int], unread: Unread) -> str:
        operand = self._expander.operand(unread, "a __has_ operator")
        return str(answer("".join(plain(self._expander.expand_operand(operand)))))

    def _has_include(self, is_next: bool, unread: Unread) -> str:
        operand = self._expander.operand(unread, "__has_include")
        if not _HEADER_NAME.match("".join(operand)):
            operand = self._expander.expand_operand(operand)
        name, places = self._places("".join(operand), is_next)
        return str(int(self._search.find(name, places) is not None))

    # Includes

    def _places(self, written: str, is_next: bool) -> tuple[str, list[tuple[str, int]]]:
        """The name within `<name>` or `"name"`, and where to look for it."""
        self._includes += 1
        if self._includes > MAX_INCLUDES:
            raise ValueError(f"the headers are beyond the limit of {MAX_INCLUDES} includes")
        match = _HEADER_NAME.match(written.strip())
        if match is None:
            raise ValueError(f'a header is named as <name> or "name", not as {written!r}')
        name, includer = match[0][1:-1], self._file.header
        beside = None
        if match[0].startswith('"') and not is_next:
            beside = includer.folder or (os.getcwd() if is_path(name) else None)
        return name, self._search.places(name, beside, includer.next_index if is_next else 0)

    def _include(self, directive: str, text: str) -> None:
        if not _HEADER_NAME.match(text):
            text = "".join(self._expander.expand(spaced_tokens(text)))
        name, places = self._places(text, directive == "include_next")
        header = self._search.find(name, places)
        if header is None:
            here, *outer = (f"{file.label}:{file.number}" for file in reversed(self._open))
            includers = "".join(f"\nincluded from {place}" for place in outer)
            raise NotFoundError(f"{here}: {_not_found(name, places)}{includers}")
        if len(self._open) >= MAX_INCLUDE_DEPTH:
            raise ValueError(f"includes are nested beyond the limit of {MAX_INCLUDE_DEPTH} levels")
        self._enter(header)
        if directive == "import":
            self._read_once(header)

    def _enter(self, header: Header) -> None:
        if not (self.once and header.folder and os.path.realpath(header.path) in self.once):
            self._open.append(_OpenFile(header, self._source(header.text, header.path), header.path))

    def _read_once(self, header: Header) -> None:
        if header.folder:
            self.once.add(os.path.realpath(header.path))

    # Pragmas

    def _pragma_operator(self, tokens: list[str], position: int) -> int:
        """Obey the `_Pragma("...")` or `__pragma(...)` at `position`; give the position after."""
        name = tokens[position]
        if name == "_Pragma":
            while len(tokens) < position + 4 and (more := self.continued()) is not None:
                tokens += plain(self._expander.expand(more, self))
        operand, end = parenthesized(tokens, position + 1, name)
        self._pragma(tokenize(_unquoted("".join(operand))) if name == "_Pragma" else operand)
        return end

    def _pragma(self, tokens: list[str]) -> None:
        pushed = self._pushed_macros
        match tokens:
            case ["once", *_]:
                self._read_once(self._file.header)
            case ["pack", "(", *rest] if ")" in rest:
                operands = rest[: rest.index(")")]
                if "__APPLE__" in self.macros or "_MSC_VER" in self.macros:
                    # Their compilers replace macros here. gcc takes any name for a label.
                    operands = self._expander.expand(operands)
                self._layout.set_pack([word for word in plain(operands) if word != ","])
            case ["push_macro", "(", literal, ")", *_]:
                name = _unquoted(literal)
                pushed.setdefault(name, []).append(self.macros.get(name))
            case ["pop_macro", "(", literal, ")", *_] if pushed.get(name := _unquoted(literal)):
                if (macro := pushed[name].pop()) is None:
                    self.macros.pop(name, None)
                else:
                    self.macros[name] = macro
            case ["GCC", "error", message, *_]:
                raise ValueError(f"#pragma GCC error {message}")
            case ["redefine_extname", *names]:
                names = plain(self._expander.expand(names))
                if len(names) == 2 and all(map(is_name, names)):
                    self._renamings.append(Line([tokens[0], *names], self._file.label, self._file.number, 0))
            case _:
                self._layout.obey(tokens)


def _located(error: ValueError, label: str, number: int) -> LocatedError:
    return error if isinstance(error, LocatedError) else LocatedError(f"{label}:{number}: {error}")


def _macro_name(directive: str, text: str) -> str:
    match = _NAME.match(text)
    if match is None:
        raise ValueError(f"#{directive} needs the name of a macro")
    return match[0]


def _unquoted(literal: str) -> str:
    match = re.fullmatch(r'L?"(.*)"', literal)
    if match is None:
        raise ValueError(f"expected a string, not {literal!r}")
    return re.sub(r'\\(["\\])', r"\1", match[1])


def _not_found(name: str, places: list[tuple[str, int]]) -> str:
    searched = "".join(f"\n  {folder}" for folder, _ in places)
    return f"cannot find the header {name!r}; searched:{searched or ' no further folder'}"
