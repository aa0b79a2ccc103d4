"""Changes to freshly mapped ELF libraries, made before their constructors run where that matters.

The loader calls a stub's constructor first, and that can be a ctypes callback. But the loader's lock
is held then, so no Python code may run: the GIL could pass to a thread that waits for that lock. So
each step is a lazy `map` of a C function, and the callback is `list`, which merely uses them up.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from _functools import partial  # type: ignore[import-not-found]  # `functools` is slow to import
from _operator import attrgetter, methodcaller
from itertools import chain, starmap

from pyrtmod.dso.systems import system
from pyrtmod.dso.systems.posix import LinkMap, link_map_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


class Fixups:
    def __init__(self) -> None:
        self.steps: list[Iterator[object]] = []
        self._records: dict[str, LinkMap] = {}  # by the name under which each library was opened
        self._constructor: object = None

    def field(self, library: str, name: str) -> list[int]:
        """For later steps' arguments: a list that gets a field of the library's `LinkMap`, if that was mapped."""
        found: list[int] = []
        records = filter(None, map(self._records.get, [library]))
        self.steps.append(map(found.extend, [map(attrgetter(name), records)]))
        return found

    def constructor(self) -> int:
        """The address of a C function that takes the steps. It is valid as long as this object."""
        records, walk = _walk_link_maps()
        encoded = map(attrgetter("value"), map(ctypes.c_char_p, map(attrgetter("name_at"), records)))
        names = map(methodcaller("decode", sys.getfilesystemencoding(), "surrogateescape"), encoded)
        steps = [walk, map(self._records.update, [zip(names, records, strict=False)]), *self.steps]
        if gc.isenabled():  # a collection would run finalizers
            steps = [starmap(gc.disable, [()]), *steps, starmap(gc.enable, [()])]
        self._constructor = function = ctypes.CFUNCTYPE(None)(partial(list, chain(*steps)))
        return ctypes.c_size_t.from_buffer(function).value

    def finish(self, records: dict[str, LinkMap]) -> None:
        """Take the steps now, unless the constructor has."""
        self._records.update(records)
        list(chain(*self.steps))


def all_link_maps() -> list[LinkMap]:
    """The program's, and that of every library in the order of loading."""
    records, walk = _walk_link_maps()
    list(walk)
    return records


def _walk_link_maps() -> tuple[list[LinkMap], Iterator[None]]:
    """A list, and the step that fills it. Each record that joins the list leads to the next."""
    records = list(filter(None, [link_map_of(system.global_scope)]))
    following = map(LinkMap.from_address, filter(None, map(attrgetter("next"), records)))
    return records, map(records.extend, [following])
