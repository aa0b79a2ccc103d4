"""Files that point to libraries: GNU ld scripts and glibc's ld.so.cache."""

from __future__ import annotations

import struct

from pyrtmod.binary.source import decode_name

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"


def script_inputs(head: bytes) -> list[str]:
    """The shared libraries that a linker script names, in order; empty for any other file."""
    if b"\0" in head or (b"GROUP" not in head and b"INPUT" not in head):
        return []
    import re

    text = re.sub(r"/\*.*?\*/", " ", decode_name(head), flags=re.DOTALL)
    command = re.search(r"\b(?:GROUP|INPUT)\s*\((.*)", text, flags=re.DOTALL)
    words = re.findall(r'"[^"]+"|[^\s(),]+', command[1]) if command else []
    names = [f"lib{word[2:]}.so" if word.startswith("-l") else word.strip('"') for word in words]
    return [name for name in names if ".so" in name]


def cache_entries(data: bytes) -> dict[str, list[str]]:
    """Library names to their paths, for all processors, in the cache's order."""
    data = data[max(data.find(_CACHE_MAGIC), 0) :]  # an older table may come first
    if not data.startswith(_CACHE_MAGIC) or len(data) < 48:
        return {}
    count = min(struct.unpack_from("=I", data, 20)[0], (len(data) - 48) // 24)
    entries: dict[str, list[str]] = {}
    for name, path, capabilities in struct.iter_unpack("=4xII4xQ", data[48 : 48 + 24 * count]):
        if not capabilities:  # builds for newer processor levels have a plain twin
            paths = entries.setdefault(decode_name(data[name : data.find(b"\0", name)]), [])
            paths.append(decode_name(data[path : data.find(b"\0", path)]))
    return entries
