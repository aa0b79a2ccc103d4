"""The text of one Python function, while it is being written.

Nothing that a header spells gets into it. Its names are made up here, its numbers are formatted from
Python's own, and anything else is handed to it as an object.

Python has no `goto`, so a function with labels is one loop, in which `at` says where to go on:

    while True:
        if at <= 0: ...; at = 2; continue
        if at <= 1: ...
"""

from __future__ import annotations

import contextlib
import itertools
import math

from pyrtmod.cabi.semantics.typed import Label
from pyrtmod.function import specialize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    # A line of text; a label; or a jump to a label, with its indentation.
    Line = str | Label | tuple[str, Label]

_INDENT = " "


class PythonSource:
    """`lines` is the body so far, and `prologue` is what runs before that."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.prologue: list[str] = []
        self._numbers = itertools.count()
        self._objects: dict[int, tuple[str, object]] = {}  # by their ids

    def new_name(self) -> str:
        return f"v{next(self._numbers)}"

    def name_of(self, value: object) -> str:
        """The name under which the function has that object."""
        return self._objects.setdefault(id(value), (f"h{len(self._objects)}", value))[0]

    def number(self, value: float) -> str:
        if isinstance(value, float) and not math.isfinite(value):
            return self.name_of(value)
        text = repr(value) if isinstance(value, float) else str(int(value))
        return f"({text})" if text.startswith("-") else text

    def call(self, function: object, *arguments: str) -> str:
        return f"{self.name_of(function)}({', '.join(arguments)})"

    def saved(self, expression: str) -> str:
        """Compute it now, and give a name for its value."""
        name = self.new_name()
        self.lines.append(f"{name} = {expression}")
        return name

    def saved_first(self, expression: str) -> str:
        """The same, in the prologue."""
        name = self.new_name()
        self.prologue.append(f"{name} = {expression}")
        return name

    def jump(self, label: Label) -> None:
        self.lines.append(("", label))

    @contextlib.contextmanager
    def aside(self) -> Iterator[list[Line]]:
        """What is written meanwhile goes to the list that this gives."""
        outer, self.lines = self.lines, []
        try:
            yield self.lines
        finally:
            self.lines = outer

    def branch(self, condition: str, yes: list[Line], no: list[Line]) -> None:
        if any(isinstance(line, Label) for line in (*yes, *no)):  # which can stand only at the outermost level
            otherwise, end = Label(), Label()
            self.lines += [f"if not {condition}:", (_INDENT, otherwise), *yes, ("", end), otherwise, *no, end]
        elif not yes:
            self.lines += [f"if not {condition}:", *_indented(no or ["pass"])]
        else:
            self.lines += [f"if {condition}:", *_indented(yes), *(["else:", *_indented(no)] if no else [])]

    def function(self, parameters: Sequence[str]) -> Callable[..., Any]:
        """Raises ValueError if Python cannot compile it."""
        body = "".join(f"\n{_INDENT}{line}" for line in (*self.prologue, *self._body(), "return None"))
        try:
            return specialize(f"\ndef call({', '.join(parameters)}):{body}\n", dict(self._objects.values()))
        except (SyntaxError, MemoryError):
            raise ValueError("it nests deeper than Python allows") from None

    def _body(self) -> Iterator[str]:
        labels = [line for line in self.lines if isinstance(line, Label)]
        numbers = {label: number for number, label in enumerate(labels, 1)}
        margin = 2 * _INDENT if labels else ""
        if labels:
            yield from ("at = 0", "while True:", f"{_INDENT}if at <= 0:", f"{margin}pass")
        for line in self.lines:
            if isinstance(line, str):
                yield margin + line
            elif isinstance(line, Label):
                yield from (f"{_INDENT}if at <= {numbers[line]}:", f"{margin}pass")
            elif line[1] in numbers:
                yield f"{margin}{line[0]}at = {numbers[line[1]]}; continue"
            else:
                raise ValueError("it jumps into code that is never run")
        if labels:
            yield f"{_INDENT}break"


def _indented(lines: Sequence[Line]) -> Iterator[Line]:
    for line in lines:
        assert not isinstance(line, Label)
        yield _INDENT + line if isinstance(line, str) else (_INDENT + line[0], line[1])
