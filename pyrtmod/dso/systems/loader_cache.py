"""Read the index of libraries that ldconfig writes for glibc."""

from __future__ import annotations

import os
import sys

from pyrtmod.binary import signature_of
from pyrtmod.binary.layout import Layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.binary import Signature

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER = Layout("=", "magic:20s count:I strings_size:I rest:20s")
_CACHE_ENTRY = Layout("=", "flags:I name:I path:I kernel:I capabilities:Q")
_HAS_LEVEL = 1 << 62  # the entry lies in a folder under glibc-hwcaps
_last_read: dict[str, tuple[Signature, dict[str, list[str]]]] = {}


def read_cache(path: str) -> dict[str, list[str]]:
    """Library names to their paths, for all processors, the preferred first."""
    try:
        signature = signature_of(path)
        if path not in _last_read or _last_read[path][0] != signature:
            with open(path, "rb") as file:
                _last_read[path] = signature, _entries(file.read())
    except OSError:
        return {}
    return _last_read[path][1]


def _entries(data: bytes) -> dict[str, list[str]]:
    data = data[max(data.find(_CACHE_MAGIC), 0) :]  # an older table may come first
    if not data.startswith(_CACHE_MAGIC) or len(data) < _CACHE_HEADER.size:
        return {}
    rows = data[_CACHE_HEADER.size :]
    count = min(_CACHE_HEADER.unpack(data).count, len(rows) // _CACHE_ENTRY.size)

    encoding, errors = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()

    def text(start: int) -> str:  # os.fsdecode, less its cost for each of a thousand names
        return data[start : data.find(b"\0", start)].decode(encoding, errors)

    entries: dict[str, list[str]] = {}
    optimized: list[tuple[str, str]] = []
    for _, name, path, _, capabilities in _CACHE_ENTRY.struct.iter_unpack(
        rows[: count * _CACHE_ENTRY.size]
    ):
        if not capabilities:
            entries.setdefault(text(name), []).append(text(path))
        elif capabilities & _HAS_LEVEL:
            optimized.append((text(name), text(path)))
    if optimized:
        from pyrtmod.dso.systems.hwcaps import searched_levels

        for level in reversed(searched_levels()):
            for name, path in reversed(optimized):
                if os.path.basename(os.path.dirname(path)) == level:
                    entries.setdefault(name, []).insert(0, path)
    return entries
