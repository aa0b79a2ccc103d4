"""GNU and MSVC attributes. Most say nothing about layout or calls, and are only passed over."""

from __future__ import annotations

from pyrtmod.cabi.parse.cursor import Cursor, comma_separated

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    # Each attribute's name without underscores, and its arguments.
    Attributes = list[tuple[str, list[Sequence[str]]]]

WITH_ARGUMENTS = frozenset(
    ("__attribute__", "__attribute", "__declspec", "_Alignas", "alignas", "__asm__", "__asm", "asm")
)
_CONSTANT = frozenset(("const", "__const", "__const__"))
_MEANINGLESS = frozenset(
    """
    extern auto register inline __inline __inline__ __forceinline _Noreturn __extension__
    volatile __volatile __volatile__ restrict __restrict __restrict__ __unaligned __w64 __ptr64
    _Nullable _Nonnull _Null_unspecified _Thread_local thread_local __thread
    __cdecl _cdecl __stdcall _stdcall __fastcall __thiscall
    """.split()
)
_BARE = _CONSTANT | _MEANINGLESS | {"static", "typedef", "_Atomic"}
KEYWORDS = _BARE | WITH_ARGUMENTS
_SYNONYMS = dict.fromkeys(("align", "Alignas", "alignas"), "aligned")


def read_attributes(cursor: Cursor) -> Attributes:
    """Those that are next. Qualifiers and storage classes count as attributes too."""
    found: Attributes = []
    while True:
        token, following = cursor.token, cursor.ahead(1)
        if token in _BARE and (token, following) != ("_Atomic", "("):
            found.append((cursor.take().strip("_"), []))
        elif token == following == "[":
            found += _listed(
                [word for word in cursor.group()[1:-1] if word not in ("gnu", "::", ":")]
            )
        elif token not in WITH_ARGUMENTS or following != "(":
            return found
        elif cursor.take().startswith("__attribute"):
            found += _listed(cursor.group()[1:-1])
        elif token == "__declspec":
            found += _listed(cursor.group())
        else:
            found += _listed([token, "(", *cursor.group(), ")"])


def _listed(tokens: Sequence[str]) -> Attributes:
    cursor = Cursor(tokens)
    found = []
    while cursor.token:
        name = cursor.take().strip("_")
        arguments = comma_separated(cursor.group()) if cursor.token == "(" else []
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
    return any(own == name for own, _ in attributes)


def arguments_of(attributes: Attributes, name: str) -> list[list[Sequence[str]]]:
    """Those of each attribute of that name."""
    return [arguments for own, arguments in attributes if own == name]
