"""Changes to the tables of mapped libraries, which can be withdrawn."""

from __future__ import annotations

import ctypes
import os
from _weakref import ref
from ctypes import c_int, c_size_t, c_void_p

from pyrtmod.dso.mappings import exclusively
from pyrtmod.dso.systems.posix import bind, libc, link_map
from pyrtmod.process.closures import after_the_last_atexit_function
from pyrtmod.process.signals import finish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from pyrtmod.binary.elf import ElfTables

_PAGE = os.sysconf("SC_PAGESIZE")
_PROT_READ, _PROT_WRITE, _PROT_EXEC = 1, 2, 4
_mprotect = bind("mprotect", c_int, c_void_p, c_size_t, c_int, library=libc)

_known: dict[int, ref[Patches]] = {}
_is_exiting = False
_process = os.getpid()


class Patches:
    """Those of one library. They are in force unless there is a reason to suspend them, or Python is exiting."""

    def __init__(self) -> None:
        self._suspensions: set[object] = set()
        key = id(self)
        _known[key] = ref(self, lambda _, forget=_known.pop: forget(key, None))  # type: ignore[misc]

    def update(self) -> None:
        exclusively(lambda: finish(self.set, not (self._suspensions or _is_exiting)))

    def suspend(self, reason: object) -> None:
        self._suspensions.add(reason)
        self.update()

    def resume(self, reason: object) -> None:
        self._suspensions.discard(reason)
        self.update()

    def resume_in_child(self) -> None:
        """The threads that had suspended them are gone."""
        if self._suspensions:
            self._suspensions.clear()
            self.update()

    def set(self, in_force: bool) -> None:
        raise NotImplementedError


class TablePatches(Patches):
    """For the library that the loader has mapped from `path` at `base`. Addresses are those of its file."""

    def __init__(self, path: str, base: int, tables: ElfTables) -> None:
        super().__init__()
        self.path, self.base, self._tables = path, base, tables
        self.contents: dict[int, bytes] = {}
        self.variables: dict[int, bytes] = {}  # those of them that C may set, which are patched only with this value
        self._originals: dict[int, bytes] = {}

    def set(self, in_force: bool) -> None:
        record = link_map(self.path)
        if record is None or record.base != self.base:  # its last user was other code, which has closed it
            return
        for address, content in self.contents.items():
            present = ctypes.string_at(self.base + address, len(content))
            if in_force and present != content and self.variables.get(address, present) == present:
                self._originals[address] = present
                overwrite(self.base, self._tables, address, content)
            elif not in_force and present == content and address in self._originals:
                overwrite(self.base, self._tables, address, self._originals[address])


def overwrite(base: int, tables: ElfTables, address: int, content: bytes) -> None:
    """In a mapped library. Nothing is written where a security policy refuses it, and C keeps its own behaviour."""
    for at in range(0, len(content), 8):  # by words, since other threads may be calling through them
        page, rights = base + (address + at) // _PAGE * _PAGE, _rights_at(tables, address + at)
        word, value = c_size_t.from_address(base + address + at), c_size_t.from_buffer_copy(content, at).value
        if rights & _PROT_WRITE:
            word.value = value
            continue
        try:
            if not _mprotect(page, _PAGE, rights | _PROT_WRITE):
                word.value = value
        finally:
            _mprotect(page, _PAGE, rights)


def _rights_at(tables: ElfTables, address: int) -> int:
    relro, segment = tables.relro, tables.segment_at(address)
    if segment is None or relro.start // _PAGE <= address // _PAGE < relro.stop // _PAGE:
        return _PROT_READ
    return _PROT_READ | _PROT_WRITE * segment.writable | _PROT_EXEC * segment.executable


def all_patches() -> Iterable[Patches]:
    return filter(None, [find() for find in list(_known.values())])


def is_python_process() -> bool:
    """Rather than a child that C forked, which must not go on as a second Python."""
    return os.getpid() == _process


def _resume_in_child() -> None:
    global _process
    _process = os.getpid()
    for patches in all_patches():
        patches.resume_in_child()


def _withdraw_all() -> None:
    global _is_exiting
    _is_exiting = True
    for patches in all_patches():
        patches.update()


os.register_at_fork(after_in_child=_resume_in_child)
after_the_last_atexit_function(_withdraw_all)
