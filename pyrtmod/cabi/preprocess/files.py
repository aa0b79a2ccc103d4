"""Finding headers and cutting them into lines, with a record of every path that was tried."""

import os
import re
from typing import NamedTuple

from pyrtmod.binary.reader import open_regular
from pyrtmod.cabi.preprocess import BLANKS
from pyrtmod.cabi.preprocess.built_in import compiler_header, libc_header
from pyrtmod.dso.paths import absolute

MAX_FILE_BYTES = 16 << 20
_COMPILER = "<built-in>"
_STAND_INS = "<stand-in>"
# Stands for a line break within a logical line. Real carriage returns are gone by then.
_HIDDEN_BREAK = "\r"
_SPLICE = re.compile(r"\\[ \t]*\n")
# Literals and header names are matched only so that nothing in them is taken for a comment.
_COMMENT_OR_LITERAL = re.compile(
    r"/\r*\*(?s:.*?\*\r*/|(?P<unended>.*))|/\r*/.*"
    r"""|"[^"\\\n]*(?:\\\r*.[^"\\\n]*)*"?|'[^'\\\n]*(?:\\\r*.[^'\\\n]*)*'?"""
    r"|\#[ \t\r]*include[ \t\r]*<[^<>\n]*>"
)
_DIRECTIVE = re.compile(rf"(?:#(?!#)|%:)[{BLANKS}]*(\w*)[{BLANKS}]*")
OPENING = ("if", "ifdef", "ifndef")
CONTINUING = ("elif", "elifdef", "elifndef", "else")


class LocatedError(ValueError):
    """Its message starts with the file and line."""


class SourceLine(NamedTuple):
    number: int
    directive: str | None
    text: str  # after the directive's name, if there is one


class Source:
    """The lines of one text that are not blank, without comments."""

    def __init__(self, text: str, label: str) -> None:
        self.lines: list[SourceLine] = []
        # From each #if, #elif and #else to the next of its group, as indexes into `lines`. So a
        # false branch, and with it a guarded file's second inclusion, is skipped in one step.
        self.branch_ends: dict[int, int] = {}
        self._label = label
        self._open_branches: list[int] = []

        text = _SPLICE.sub(_HIDDEN_BREAK, text.replace("\r\n", "\n").replace("\r", "\n"))
        number = 1
        for line in _COMMENT_OR_LITERAL.sub(self._without_comment, text).split("\n"):
            if content := line.strip(BLANKS):
                leading_breaks = line.count(_HIDDEN_BREAK, 0, line.index(content[0]))
                self._add(number + leading_breaks, content.replace(_HIDDEN_BREAK, ""))
            number += 1 + line.count(_HIDDEN_BREAK)
        if self._open_branches:
            unclosed = self.lines[self._open_branches[-1]]
            raise self._error(unclosed.number, f"#{unclosed.directive} has no #endif")

    def _without_comment(self, match: re.Match[str]) -> str:
        found = match[0]
        if not found.startswith("/"):
            return found
        if match["unended"] is not None:
            raise self._error(1 + _breaks_in(match.string[: match.start()]), "a comment has no end")
        return " " + _HIDDEN_BREAK * _breaks_in(found)

    def _add(self, number: int, content: str) -> None:
        match = _DIRECTIVE.match(content)
        if match is None:
            self.lines.append(SourceLine(number, None, content))
            return
        directive = match[1]
        if directive in CONTINUING or directive == "endif":
            if not self._open_branches:
                raise self._error(number, f"#{directive} has no #if")
            previous = self._open_branches.pop()
            if self.lines[previous].directive == "else" and directive != "endif":
                raise self._error(number, f"#{directive} follows #else")
            self.branch_ends[previous] = len(self.lines)
        if directive in OPENING or directive in CONTINUING:
            self._open_branches.append(len(self.lines))
        self.lines.append(SourceLine(number, directive, content[match.end() :]))

    def _error(self, number: int, cause: str) -> ValueError:
        return LocatedError(f"{self._label}:{number}: {cause}")


class Header(NamedTuple):
    path: str
    text: str
    folder: str | None  # where its quoted includes look first
    next_index: int  # where its #include_next goes on among the folders


class Search:
    def __init__(self, folders: list[str], is_windows: bool) -> None:
        self.files: dict[str, bytes] = {}
        self.absent: set[str] = set()
        self._texts: dict[str, str] = {}
        self._is_windows = is_windows
        self._folders = list(dict.fromkeys(map(os.path.abspath, folders)))
        # As in gcc, the compiler's headers come after the user's and before the C library's.
        for index, folder in enumerate(self._folders):
            if os.path.isfile(os.path.join(folder, "stdio.h")):
                # musl has its own stddef.h and stdint.h, which differ, and its gcc lets them win.
                is_musl = os.path.isfile(os.path.join(folder, "bits", "alltypes.h"))
                self._folders.insert(index + 1 if is_musl else index, _COMPILER)
                break
        else:
            self._folders += [_COMPILER, _STAND_INS]

    def places(self, name: str, beside: str | None, start: int) -> list[tuple[str, int]]:
        """The folders to try for `name`, each with the index of the one after it."""
        if os.path.isabs(name):
            return [(os.path.dirname(name), 0)]
        listed = [(folder, index + 1) for index, folder in enumerate(self._folders)][start:]
        return listed if beside is None else [(beside, 0), *listed]

    def find(self, name: str, places: list[tuple[str, int]]) -> Header | None:
        for folder, next_index in places:
            if folder == _COMPILER:
                text = compiler_header(name)
            elif folder == _STAND_INS:
                text = libc_header(name, self._is_windows)
            else:
                path = absolute(os.path.join(folder, name))
                if (text := self._read(path)) is not None:
                    return Header(path, text, os.path.dirname(path), next_index)
            if text is not None:
                return Header(f"{folder}/{name}", text, None, next_index)
        return None

    def _read(self, path: str) -> str | None:
        if path not in self._texts and path not in self.absent:
            try:
                with open_regular(path) as file:
                    content = file.read(MAX_FILE_BYTES + 1)
            except OSError as error:
                if os.path.exists(path) and not os.path.isdir(path):
                    raise ValueError(f"cannot read {path}: {error.strerror}") from None
                self.absent.add(path)
                return None
            if len(content) > MAX_FILE_BYTES:
                raise ValueError(f"{path} is beyond the limit of {MAX_FILE_BYTES} bytes")
            self.files[path] = content
            self._texts[path] = content.decode("utf-8", "surrogateescape")
        return self._texts.get(path)


def _breaks_in(text: str) -> int:
    return text.count("\n") + text.count(_HIDDEN_BREAK)


def is_path(name: str) -> bool:
    return os.path.isabs(name) or name.replace(os.sep, "/").startswith(("./", "../"))
