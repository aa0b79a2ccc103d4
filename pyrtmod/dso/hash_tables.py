"""A quick way to rule out clashes: the GNU hash tables of the libraries in the process, read in place.

Asking the loader about a name takes microseconds, and a library may have thousands. Comparing hashes takes
nanoseconds, and leaves only a few names to ask about.
"""

from __future__ import annotations

import ctypes

from pyrtmod.binary.elf import DT_GNU_HASH
from pyrtmod.dso.fixups import all_link_maps
from pyrtmod.dso.memory_files import DESCRIPTORS
from pyrtmod.dso.systems.elf import dynamic_entries
from pyrtmod.dso.systems.posix import LinkMap, name_of

_MAX_REMEMBERED = 4096
_WORD = ctypes.sizeof(ctypes.c_size_t)
_SAMPLE = 48 * _WORD  # of a dynamic section, which tells two builds at one address apart
_in_common: dict[tuple[int, int, bytes], frozenset[int] | None] = {}


def defined_elsewhere(hashes: frozenset[int], own: str | None = None) -> set[int] | None:
    """Those of the hashes that a library other than `own` defines a name for, or None if there is no telling."""
    if len(_in_common) > _MAX_REMEMBERED:
        _in_common.clear()
    found: set[int] = set()
    for record in all_link_maps():
        if own and name_of(record) == own:
            continue
        size = min(_SAMPLE, -record.dynamic % 4096)  # never past its page
        key = hash(hashes), record.dynamic, ctypes.string_at(record.dynamic, size)
        if key not in _in_common:
            table = _hashes_in(record)
            _in_common[key] = None if table is None else hashes.intersection(table)
        if (common := _in_common[key]) is None:
            return None
        found.update(common, (value ^ 1 for value in common))
    return found


def _hashes_in(record: LinkMap) -> memoryview | None:
    address = dynamic_entries(record).get(DT_GNU_HASH) if record.dynamic else None
    if address is None:  # a stub has none, but is never global
        return memoryview(b"") if not record.dynamic or name_of(record).startswith(DESCRIPTORS) else None
    if address < record.base:  # musl leaves it an offset, as glibc does on some processors
        address += record.base
    bucket_count, first, bloom_words = _words(address, 3)
    buckets_at = address + 16 + bloom_words * _WORD
    chains_at, count = buckets_at + 4 * bucket_count, max(_words(buckets_at, bucket_count), default=0) - first
    if count < 0 or not first:
        return memoryview(b"")
    while not _words(chains_at + 4 * count, 1)[0] & 1:  # to the end of the last chain
        count += 1
    return _words(chains_at, count + 1)


def _words(address: int, count: int) -> memoryview:
    return memoryview(ctypes.string_at(address, 4 * count)).cast("I")
