"""Cutting a text into logical lines without comments, and matching its conditional directives."""

import re
from typing import NamedTuple

from pyrtmod.cabi.lexer import BLANKS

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


class SourceLines:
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


def _breaks_in(text: str) -> int:
    return text.count("\n") + text.count(_HIDDEN_BREAK)
