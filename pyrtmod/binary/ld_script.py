"""GNU ld scripts: text files, such as Debian's libm.so, that name the real libraries."""

import re

MAX_SCRIPT_BYTES = 1 << 20
# A comment (perhaps cut short), a quoted name, a bracket, or a word.
_TOKEN = re.compile(r'/\*.*?(?:\*/|\Z)|#[^\r\n]*|"[^"]*"|[()]|(?:(?!/\*)[^\s(),;"])+', re.DOTALL)


def script_inputs(content: bytes) -> list[str]:
    """The shared libraries that a linker script names, in order; empty for any other file."""
    if b"\0" in content:
        return []
    text = content.decode("utf-8-sig", "surrogateescape")
    tokens = [token for token in _TOKEN.findall(text) if not token.startswith(("/*", "#"))]
    names = []
    commands: list[str] = []  # those whose brackets are open
    for previous, token in zip(["", *tokens], tokens, strict=False):
        if token == "(":
            commands.append(previous)
        elif token == ")":
            del commands[-1:]
        elif commands and commands[0] in ("GROUP", "INPUT"):
            names.append(_file_name(token))
    return [name for name in names if ".so" in name and not name.endswith((".a", ".o"))]


def _file_name(word: str) -> str:
    if word.startswith("-l:"):
        return word.removeprefix("-l:")
    if word.startswith("-l"):
        return f"lib{word.removeprefix('-l')}.so"
    return word.strip('"').removeprefix("=")  # which stands for the system's root
