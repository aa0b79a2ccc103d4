"""ldconfig's index of libraries, /etc/ld.so.cache."""

from __future__ import annotations

import os

from pyrtmod.binary.reader import RecordFormat, Signature, signature_of
from pyrtmod.dso.systems.hwcaps import searched_levels

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER = RecordFormat("=", "magic:20s count:I strings_size:I rest:20s")
_CACHE_ENTRY = RecordFormat("=", "flags:I name:I path:I kernel:I capabilities:Q")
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

    # Decoded as a whole, which keeps the offsets since it gives one character for each byte.
    strings = data.decode("latin-1")
    entries: dict[str, list[str]] = {}
    optimized: list[tuple[str, str]] = []
    table = rows[: count * _CACHE_ENTRY.size]
    for _, name_at, path_at, _, capabilities in _CACHE_ENTRY.struct.iter_unpack(table):
        name = strings[name_at : strings.find("\0", name_at)]
        path = strings[path_at : strings.find("\0", path_at)]
        if not (name.isascii() and path.isascii()):
            name, path = (os.fsdecode(s.encode("latin-1")) for s in (name, path))
        if not capabilities:
            entries.setdefault(name, []).append(path)
        elif capabilities & _HAS_LEVEL:
            optimized.append((name, path))
    for level in reversed(searched_levels()) if optimized else ():
        for name, path in reversed(optimized):
            if os.path.basename(os.path.dirname(path)) == level:
                entries.setdefault(name, []).insert(0, path)
    return entries
