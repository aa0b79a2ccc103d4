"""The libraries that this package has mapped, and the claims that keep them so."""

from __future__ import annotations

import os

from pyrtmod.binary.reader import signature_of
from pyrtmod.dso.backend import system
from pyrtmod.dso.fitness import DANGEROUS, examine
from pyrtmod.dso.search import follow_script
from pyrtmod.errors import LoadError, Problem, cannot_load, warn
from pyrtmod.lifetime import Claim, immortalize
from pyrtmod.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping as Dictionary
    from typing import Any

    from pyrtmod.binary.reader import Signature

_MAX_CHECKED = 4096
_STALE_REMEDY = "use load_module(path, reloadable=True) to pick up new builds"
_lock = ForkSafeLock()
_images: dict[str, Image] = {}
_checked: dict[str, Signature] = {}  # files that were found sound
immortalize(_images)  # what an image keeps alive, its library may use until the process ends

if hasattr(os, "register_at_fork"):
    # The system loader's own state must not be copied halfway through a change.
    os.register_at_fork(
        before=lambda: _lock.held().acquire(), after_in_parent=lambda: _lock.held().release()
    )


class Request:
    """How to open a library."""

    copy: str | None = None  # a private copy to map in the file's place
    # The user's symbols must take effect. For the package's own, another runtime may stand in.
    symbols: Dictionary[str, int] = {}
    services: Dictionary[str, int] = {}

    def __init__(self, lazy: bool, local: bool, deepbind: bool, keep_loaded: bool) -> None:
        self.lazy = lazy
        self.local = local
        self.deepbind = deepbind
        self.keep_loaded = keep_loaded


class Image:
    """One mapped file. It stays listed while the system keeps it mapped, claimed or not."""

    __slots__ = (
        "path", "signature", "handle", "stubs", "claims", "symbols", "services", "kept",
        "calls_back", "unresolved",
    )  # fmt: skip

    def __init__(self, path: str, signature: Signature | None) -> None:
        self.path = path
        self.signature = signature
        self.calls_back = False  # whether it may hold a Python callback
        self.unresolved: list[str] | None = None  # as last seen, should the file go
        self.handle = self.claims = 0
        self.stubs: list[int] = []
        self.symbols: Dictionary[str, int] = {}
        self.services: Dictionary[str, int] = {}
        self.kept: dict[Any, Any] = {}


class Mapping(Claim):
    """Keeps an image mapped while anything refers to it."""

    __slots__ = ("image", "path", "kept", "is_stale")

    def __init__(self, image: Image, path: str, is_stale: bool) -> None:
        self.image = image
        self.path = path
        self.is_stale = is_stale
        self.kept: dict[Any, Any] = {}
        image.claims += 1
        super().__init__(_release, image, self.kept)

    def find_symbol(self, name: str) -> int | None:
        return system.find_symbol(self.image.handle, name)

    def keep_callback(self, key: object, callback: Any) -> Any:
        """Keep the first callback given under `key` for as long as the library may call it."""
        self.image.calls_back = True
        return self.kept.setdefault(key, callback)

    def keep_for_ever(self) -> None:
        with _lock.held():
            self.image.claims += 1


def check_file(path: str) -> tuple[str, Signature | None]:
    """Follow a linker script, and refuse a file that would crash the system loader."""
    try:
        signature = signature_of(path)
    except OSError:
        return path, None  # the system loader will say why
    if _checked.get(path) == signature:
        return path, signature
    binary, problem = examine(path)
    if problem and problem.kind in DANGEROUS:
        raise cannot_load(path, problem)
    if problem or binary is None:
        target = follow_script(path)
        if target != path and follow_script(target) == target:
            return check_file(target)
        return path, signature
    if len(_checked) >= _MAX_CHECKED:
        _checked.clear()
    _checked[path] = signature
    return path, signature


def open_mapping(path: str, request: Request) -> Mapping:
    mapped, signature = check_file(request.copy or path)
    if request.copy is None:
        path = mapped
        refuse_if_overwritten(path, signature)
    try:
        with _lock.held():
            image = _images.get(mapped)
            if image is None or not (image.claims or system.is_mapped(mapped)):
                image = Image(mapped, signature)
            is_stale = signature not in (None, image.signature) and request.copy is None
            if is_stale:
                warn(
                    f"{path} changed on disk while the old build is still mapped, "
                    f"so the old code will run; {_STALE_REMEDY}"
                )
            if request.symbols:
                _check_symbols(image, path, request)
            # Claimed first: a finalizer may give up the only other claim at any moment.
            mapping = Mapping(image, path, is_stale)
            _open(image, path, request)
            _images[mapped] = image
            return mapping
    except LoadError:
        raise
    except OSError as error:
        system_text = str(error)
        del mapping
    from pyrtmod.dso.diagnose import explain_failure

    supplied = {*request.symbols, *request.services}
    raise explain_failure(path, system_text, supplied, request.lazy, request.copy)


def _open(image: Image, path: str, request: Request) -> None:
    is_new = not image.handle
    stub = None
    lost_origin = request.copy and system.FORMAT == "ELF"
    if (request.services and not image.services) or (is_new and (request.symbols or lost_origin)):
        from pyrtmod.dso.host_symbols import open_stub

        symbols = {**request.services, **request.symbols}
        stub = open_stub(image.path, path, symbols, request.lazy, request.deepbind)
    try:
        if is_new:
            beside = os.path.dirname(path) if request.copy else None
            image.handle = system.open_library(image.path, request.lazy, request.deepbind, beside)
    except OSError:
        if stub:
            system.close_library(stub)
        raise
    if stub:
        image.stubs.append(stub)
        image.symbols = request.symbols or image.symbols
        image.services = request.services


def _release(image: Image, kept: dict[Any, Any]) -> None:
    with _lock.held():
        image.claims -= 1
        image.kept.update(kept)
        if image.claims or not image.handle:
            return
        handles = [image.handle, *image.stubs]
        image.handle, image.stubs, image.services = 0, [], {}
        for handle in handles:
            system.close_library(handle)
        # A successful close proves nothing: others may hold the library, or it may refuse to go.
        if not image.claims and not system.is_mapped(image.path):
            _images.pop(image.path, None)


def refuse_if_overwritten(path: str, signature: Signature | None) -> None:
    """To be asked before the system loader is: it crashes on a mapping that was overwritten."""
    image = _images.get(path)
    before = image.signature if image else None
    if not signature or not before or signature == before or signature[:2] != before[:2]:
        return
    if system.is_mapped(path) and (signature[2] != before[2] or system.lost_relocations(path)):
        warn(f"{path} changed on disk while the old build is still mapped; {_STALE_REMEDY}")
        cause = "it was overwritten in place while mapped, so its code in memory is damaged"
        remedy = "restart Python, which may crash on its way out"
        raise cannot_load(path, Problem("overwritten", cause, remedy))


def _check_symbols(image: Image, path: str, request: Request) -> None:
    from pyrtmod.dso.host_symbols import is_supported

    if not is_supported():
        cause = "symbols= needs Linux with glibc 2.28 or newer"
        raise cannot_load(
            path, Problem("unsupported", cause, "pass callbacks as arguments instead")
        )
    if image.symbols != request.symbols and system.is_mapped(image.path):
        cause = "it is already mapped with other symbols, and a process maps a file only once"
        remedy = "close the other user of this library first, or load a copy of the file"
        raise cannot_load(path, Problem("already-mapped", cause, remedy))
    for name, address in request.symbols.items():
        rival = system.find_symbol(system.GLOBAL_SCOPE, name)
        if rival not in (None, address) and not request.deepbind:
            warn(f"symbols[{name!r}] loses to a global symbol of that name; pass deepbind=True")
