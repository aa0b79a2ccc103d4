"""From C text to types. This file has a cursor over tokens, which reads groups and attributes."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import NoReturn

    # Each attribute's name without underscores, and its arguments.
    Attributes = list[tuple[str, list[Sequence[str]]]]

MAX_NESTING = 64
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# Most attributes say nothing about layout or calls, and are only passed over.
WITH_ARGUMENTS = frozenset(
    ("__attribute__", "__attribute", "__declspec", "_Alignas", "alignas", "__asm__", "__asm", "asm")
)
_BARE = frozenset(
    """
    const __const __const__ static typedef _Atomic
    extern auto register inline __inline __inline__ __forceinline _Noreturn __extension__
    volatile __volatile __volatile__ restrict __restrict __restrict__ __unaligned __w64 __ptr64
    _Nullable _Nonnull _Null_unspecified _Thread_local thread_local __thread
    __cdecl _cdecl __stdcall _stdcall __fastcall __thiscall
    """.split()
)
KEYWORDS = _BARE | WITH_ARGUMENTS
_SYNONYMS = dict.fromkeys(("align", "Alignas", "alignas"), "aligned")


class ParseError(ValueError):
    """`position` is that of the token at fault, for whoever knows where the tokens came from."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


class Cursor:
    """`token` is the next one, and empty at the end. `with cursor:` is one level of nesting."""

    def __init__(self, tokens: Sequence[str], depth: int = 0) -> None:
        self.tokens = tokens
        self.depth = depth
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

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        raise ParseError(message, self.position if position is None else position)

    def __enter__(self) -> None:
        if self.depth >= MAX_NESTING:
            self.fail(f"it nests more than {MAX_NESTING} deep, or a type is defined by itself")
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1


def read_attributes(cursor: Cursor) -> Attributes:
    """Those that are next. Qualifiers and storage classes count as attributes too."""
    found: Attributes = []
    while True:
        token, following = cursor.token, cursor.ahead(1)
        if token in _BARE and (token, following) != ("_Atomic", "("):
            found.append((cursor.take().strip("_"), []))
        elif token == following == "[":
            found += _listed([word for word in cursor.group()[1:-1] if word not in ("gnu", "::", ":")])
        elif token not in WITH_ARGUMENTS or following != "(":
            return found
        elif cursor.take().startswith("__attribute"):
            found += _listed(cursor.group()[1:-1])
        elif token == "__declspec":
            found += _listed(cursor.group())
        else:
            found += _listed([token, "(", *cursor.group(), ")"])


def _listed(tokens: Sequence[str]) -> Attributes:
    cursor, found = Cursor(tokens), []
    while cursor.token:
        name, arguments = cursor.take().strip("_"), []
        inner = Cursor(cursor.group() if cursor.token == "(" else ())
        while inner.token:
            arguments.append(inner.until(","))
            inner.take()
        found.append((_SYNONYMS.get(name, name), arguments))
    return found


def without_attributes(tokens: Sequence[str]) -> list[str]:
    cursor, kept = Cursor(tokens), []
    while cursor.token:
        if cursor.token in WITH_ARGUMENTS and cursor.ahead(1) == "(":
            cursor.take()
            cursor.group()
        else:
            kept.append(cursor.take())
    return kept


def has(attributes: Attributes, name: str) -> bool:
    return name in dict(attributes)


def arguments_of(attributes: Attributes, name: str) -> list[list[Sequence[str]]]:
    """Those of each attribute of that name."""
    return [arguments for own, arguments in attributes if own == name]
