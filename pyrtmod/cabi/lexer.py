"""The C lexer: text in, tokens out. A token is its own spelling, a plain str.

It does without `re`, which takes longer to import than a first call takes. Nothing is refused here. An open quote takes
the rest of its line, and an open comment is the token `/*`, so that whoever meets them can say where they are.
"""

SPACE = " "
# With the byte-order mark and the spaces of web pages, one of them as an undecoded Latin-1 byte.
_WIDE_BLANKS = "".join(map(chr, range(0x2000, 0x200C))) + "\u202f\u205f\u2060\u3000"
BLANKS = " \t\n\r\f\v\0\x1a\ufeff\xa0\udca0" + _WIDE_BLANKS

_DIGITS = frozenset("0123456789")
_BLANKS = frozenset(BLANKS)
_ENDS_A_WORD = _BLANKS | {c for c in map(chr, range(128)) if not c.isalnum() and c not in "_$"}
_ALWAYS_ALONE = frozenset("(),;[]{}?~")
_QUOTES = frozenset("\"'")
_ENCODING_PREFIXES = frozenset(["L", "u", "U", "u8"])
_DIGRAPHS = {"<:": "[", ":>": "]", "<%": "{", "%>": "}", "%:": "#", "%:%:": "##"}
_OPERATORS = {
    "...", "<<=", ">>=", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||",
    "*=", "/=", "%=", "+=", "-=", "&=", "^=", "|=", "##", *_DIGRAPHS,
}  # fmt: skip


def tokenize(text: str) -> list[str]:
    """The tokens of `text`, without comments and backslash-newlines."""
    joined = _join_lines(text)[0] if "\\" in text else text
    return [token for token in spaced_tokens(joined) if token != SPACE]


def located_tokens(text: str) -> list[tuple[str, int]]:
    """Each token with its offset in `text`."""
    joined, origins = _join_lines(text)
    offsets: list[int] = []
    located = zip(spaced_tokens(joined, offsets), offsets, strict=True)
    return [(token, origins[offset]) for token, offset in located if token != SPACE]


def spaced_tokens(text: str, offsets: list[int] | None = None) -> list[str]:
    """The tokens of text whose lines are already joined, with a SPACE for each gap.

    `#` must know where the gaps were. Where each token starts is added to `offsets`.
    """
    tokens = []
    size = len(text)
    text += "\n\n"  # ends every token, so that the loops need not watch for the end
    start = 0
    while start < size:
        token = text[start]
        end = start + 1
        if token in _ALWAYS_ALONE:
            pass
        elif token in _BLANKS:
            while end < size and text[end] in _BLANKS:
                end += 1
            token = SPACE
        elif token in _DIGITS or (token == "." and text[end] in _DIGITS):
            end = _end_of_number(text, end)
            token = text[start:end]
        elif token not in _ENDS_A_WORD:
            while text[end] not in _ENDS_A_WORD:
                end += 1
            if text[end] in _QUOTES and text[start:end] in _ENCODING_PREFIXES:
                end = _end_of_literal(text, end)
            token = text[start:end]
        elif token in _QUOTES:
            end = _end_of_literal(text, start)
            token = text[start:end]
        elif text.startswith("//", start):
            token, end = SPACE, text.index("\n", start)
        elif text.startswith("/*", start):
            closing = text.find("*/", start + 2)
            token, end = (SPACE, closing + 2) if closing >= 0 else ("/*", size)
        elif text[end] in _ENDS_A_WORD:
            for length in (4, 3, 2):
                if (operator := text[start : start + length]) in _OPERATORS:
                    token, end = _DIGRAPHS.get(operator, operator), start + length
                    break
        tokens.append(token)
        if offsets is not None:
            offsets.append(start)
        start = end
    return tokens


def is_name(token: str) -> bool:
    return bool(token) and token[0] not in _DIGITS and _ENDS_A_WORD.isdisjoint(token)


def written(tokens: list[str]) -> str:
    """As a person would write a declaration, with spaces only where they are usual."""
    gaps = (before in "(*[" or token in "(),[]" for before, token in zip(["(", *tokens], tokens, strict=False))
    return "".join(token if is_close else f" {token}" for token, is_close in zip(tokens, gaps, strict=True))


def _end_of_number(text: str, end: int) -> int:
    while text[end] not in _ENDS_A_WORD or text[end] == "." or (text[end] in "+-" and text[end - 1] in "eEpP"):
        end += 1
    return end


def _end_of_literal(text: str, opening: int) -> int:
    end = opening + 1
    while text[end] not in "\r\n":
        if text[end] == text[opening]:
            return end + 1
        end += 2 if text[end] == "\\" else 1
    return end


def _join_lines(text: str) -> tuple[str, list[int]]:
    """The text without backslash-newlines, and where each of its characters was."""
    first, *others = text.split("\\")
    pieces, origins, end = [first], [*range(len(first))], len(first)
    for piece in others:
        rest, kept = piece.lstrip(" \t"), "\\" + piece
        end += len(kept)
        if rest.startswith(("\r", "\n")):
            kept = rest.removeprefix("\r").removeprefix("\n")
        pieces.append(kept)
        origins += range(end - len(kept), end)
    return "".join(pieces), origins
