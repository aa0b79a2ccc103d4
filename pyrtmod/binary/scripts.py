"""Read a GNU ld script, which some systems install in place of a library."""

import re

from pyrtmod.binary.source import decode_name


def script_inputs(head: bytes) -> list[str]:
    """The shared libraries that a linker script names, in order; empty for any other file."""
    if b"\0" in head or (b"GROUP" not in head and b"INPUT" not in head):
        return []
    text = re.sub(r"/\*.*?\*/", " ", decode_name(head), flags=re.DOTALL)
    command = re.search(r"\b(?:GROUP|INPUT)\s*\((.*)", text, flags=re.DOTALL)
    words = re.findall(r'"[^"]+"|[^\s(),]+', command[1]) if command else []
    names = [f"lib{word[2:]}.so" if word.startswith("-l") else word.strip('"') for word in words]
    return [name for name in names if ".so" in name]
