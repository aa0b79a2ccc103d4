"""A position among tokens, which the parser moves."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import NoReturn

MAX_NESTING = 64
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class ParseError(ValueError):
    """`position` is that of the token at fault, for whoever knows where the tokens came from."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


class Cursor:
    """`token` is the next one, and empty at the end. `with cursor:` is one level of nesting."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = tokens
        self.depth = 0
        self.move_to(0)

    def move_to(self, position: int) -> None:
        self.position = position
        self.token = self.tokens[position] if position < len(self.tokens) else ""

    def ahead(self, distance: int) -> str:
        position = self.position + distance
        return self.tokens[position] if position < len(self.tokens) else ""

    def take(self) -> str:
        token = self.token
        self.move_to(self.position + 1)
        return token

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.take()
        return True

    def expect(self, token: str) -> None:
        """The empty token stands for the end."""
        if not self.accept(token):
            self.fail(f"expected {token!r}" if token else f"unexpected {self.token!r}")

    def group(self) -> Sequence[str]:
        """Pass the bracket that is next, up to its partner, and give the tokens between."""
        opener, start, depth = self.token, self.position, 0
        if opener not in _CLOSERS:
            self.fail("expected '('")
        for position in range(start, len(self.tokens)):
            if self.tokens[position] == opener:
                depth += 1
            elif self.tokens[position] == _CLOSERS[opener]:
                depth -= 1
                if not depth:
                    self.move_to(position + 1)
                    return self.tokens[start + 1 : position]
        self.fail(f"this {opener!r} is never closed")

    def until(self, *ends: str) -> Sequence[str]:
        """The tokens before the next of `ends` that is outside any bracket."""
        start = self.position
        while self.token and self.token not in ends:
            if self.token in _CLOSERS:
                self.group()
            else:
                self.take()
        return self.tokens[start : self.position]

    def separated(self) -> list[Sequence[str]]:
        """The remaining tokens, cut at each comma that is outside any bracket."""
        parts = []
        while self.token:
            parts.append(self.until(","))
            self.take()
        return parts

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        raise ParseError(message, self.position if position is None else position)

    def __enter__(self) -> None:
        if self.depth >= MAX_NESTING:
            self.fail(f"it nests more than {MAX_NESTING} deep")
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1
