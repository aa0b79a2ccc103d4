"""The libraries that this package has mapped, and the claims that keep them so."""

from __future__ import annotations

import os

from pyrtmod.binary import signature_of
from pyrtmod.dso.fitness import DANGEROUS, examine
from pyrtmod.dso.search import follow_script
from pyrtmod.dso.systems import system
from pyrtmod.errors import LoadError, Problem, cannot_load, warn
from pyrtmod.guards.claims import Claim, immortalize
from pyrtmod.guards.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from pyrtmod.binary import Signature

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
    """Which library to open, and how. The flags are DSOLibrary's."""

    copy: str | None = None  # a private copy to map in the file's place
    # The user's symbols must take effect. For the package's own, another runtime may stand in.
    symbols: Mapping[str, int] = {}
    services: Mapping[str, int] = {}
    symbol_owners: Mapping[str, object] = {}

    def __init__(
        self,
        path: str,
        symbols: Mapping[str, object] | None = None,
        lazy: bool = True,
        local: bool = True,
        deepbind: bool = False,
        keep_loaded: bool = False,
    ) -> None:
        self.path = path
        self.lazy, self.local, self.deepbind, self.keep_loaded = lazy, local, deepbind, keep_loaded
        if symbols is not None:
            from pyrtmod.dso.host_symbols import addresses_of

            self.symbols, self.symbol_owners = addresses_of(symbols), dict(symbols)

    def replace(self, **changes: object) -> Request:
        changed = Request(self.path)
        vars(changed).update(vars(self), **changes)
        return changed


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
        self.symbols: Mapping[str, int] = {}
        self.services: Mapping[str, int] = {}
        self.kept: dict[Any, Any] = {}


class LibraryClaim(Claim):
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
        return system.symbol(self.image.handle, name)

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


def claim_library(request: Request) -> LibraryClaim:
    mapped, signature = check_file(request.copy or request.path)
    if request.copy is None:
        refuse_if_overwritten(mapped, signature)
    path = request.path if request.copy else mapped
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
                from pyrtmod.dso.host_symbols import require_effect

                require_effect(request, image)
            # Claimed first: a finalizer may give up the only other claim at any moment.
            claim = LibraryClaim(image, path, is_stale)
            _open(image, request)
            _images[mapped] = image
            return claim
    except LoadError:
        raise
    except OSError as error:
        system_text = str(error)
        del claim
    from pyrtmod.dso.diagnose import explain_failure

    raise explain_failure(request.replace(path=path), system_text)


def _open(image: Image, request: Request) -> None:
    is_new = not image.handle
    stub = None
    if (request.services and not image.services) or (is_new and (request.symbols or request.copy)):
        stub = system.open_stub(image.path, request)
    try:
        if is_new:
            image.handle = system.open(image.path, request)
    except OSError:
        if stub:
            system.close(stub)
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
            system.close(handle)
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
