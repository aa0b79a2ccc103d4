"""Making the copy of an ELF library pass for the original, for its own `dlopen` and for `dladdr`.

The loader takes `$ORIGIN` from the path that it opens. So the copy is opened through a descriptor that stands
for the original's folder, and only for that moment stands for the copy's. The name that the loader reports is
written over.
"""

from __future__ import annotations

import os
from ctypes import c_char_p, c_int, c_void_p

from pyrtmod.dso.memory_files import DESCRIPTORS
from pyrtmod.dso.stubs import folder_descriptor
from pyrtmod.dso.systems import system
from pyrtmod.dso.systems.posix import bind, libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.fixups import Fixups

_dup3 = bind("dup3", c_int, c_int, c_int, c_int, library=libc)
_strcpy = bind("strcpy", c_void_p, c_void_p, c_char_p, library=libc)


class Disguises:
    """Those of one attempt to open a library. `restore` must follow it."""

    def __init__(self, fixups: Fixups) -> None:
        self._fixups = fixups
        self._folders: list[int] = []  # descriptors that are pointed at the copies
        self._originals: list[int] = []  # for each, one for the folder that it stands for

    def path_for(self, copy: str, original: str, needs_origin: bool) -> str:
        """The path by which to open `copy`."""
        folder, file = os.path.split(copy)
        if needs_origin and folder == DESCRIPTORS and os.path.isdir(os.path.dirname(original)):
            folder = f"{DESCRIPTORS}/{self._divert(os.path.dirname(original))}"
        # Not the original's very path, or whoever opened that would get the copy.
        name = os.fsencode(system.respell(original) or original)
        padding = "/" * len(name)  # so that the loader's string can hold the name
        path = f"{folder}{padding}{system.respell(f'/{file}')}"
        reported = self._fixups.field(path, "name_at")
        self._fixups.steps.append(map(_strcpy, reported, [name]))
        return path

    def _divert(self, folder: str) -> int:
        descriptor = folder_descriptor(folder)
        if descriptor not in self._folders:
            self._originals += map(os.dup, [descriptor])
            self._folders.append(descriptor)
            self._fixups.steps.append(map(_dup3, self._originals[-1:], [descriptor], [os.O_CLOEXEC]))
            copies: list[int] = []
            try:
                copies += map(os.open, [DESCRIPTORS], [os.O_PATH])
                _dup3(copies[0], descriptor, os.O_CLOEXEC)
            finally:
                list(map(os.close, copies))
        return descriptor

    def restore(self) -> None:
        """Point the descriptors back, should the constructor not have run."""
        list(map(_dup3, self._originals, self._folders, [os.O_CLOEXEC] * len(self._folders)))
        self._folders.clear()
        while self._originals:
            next(map(os.close, iter(self._originals.pop, None)))
