"""Where a module came from, which is what reloading and pickling need."""

from __future__ import annotations

import os

from pyrtmod import registry
from pyrtmod.binary.reader import signature_of
from pyrtmod.dso.library import library_handle_of
from pyrtmod.errors import LoadError, NotFoundError, Problem, cannot_load, printable
from pyrtmod.load.options import FLAGS, HEADER_OPTIONS
from pyrtmod.module import follow, set_origins
from pyrtmod.process.locks import ForkSafeLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from pyrtmod.cabi.definitions import Definitions
    from pyrtmod.cabi.ffi.declaration import Declaration
    from pyrtmod.dso.cache import PrivateCopy
    from pyrtmod.load.options import Options
    from pyrtmod.module import Module

# Version 1 lacks the last field, the definitions. In version 2 those have no bodies, and no selector names a macro.
PICKLE_VERSION = 3
_lock = ForkSafeLock()
_arrived: dict[object, _Arrival] = {}  # portable libraries, which a process loads once


class SourceFile:
    """A library's file as it was when loaded, and the options that it was loaded with."""

    def __init__(self, path: str, copy: PrivateCopy | None, options: Options) -> None:
        self.path = path
        self.copy = copy
        self.options = options
        self._signature = self._signature_now()
        self._digest = copy.digest if copy else None

    def _signature_now(self) -> object:
        return signature_of(self.path) if os.path.exists(self.path) else None

    def __reduce__(self) -> tuple[Any, ...]:
        from pyrtmod.dso import cache

        if self.options.get("symbols"):
            cause = "its symbols= are addresses in this process"
            raise TypeError(f"{printable(self.path)} cannot be pickled: {cause}")
        # Hashed only now, to keep loading fast. If it is too late for that, arrival says so.
        if self._digest is None and self._signature and self._signature == self._signature_now():
            self._digest = cache.digest_of_file(self.path)
        content = self.copy.content() if self.copy and self.options.get("portable") else None
        # The definitions travel in place of the headers. An option of None is left out, which means the same.
        options = {k: v for k, v in self.options.items() if k not in HEADER_OPTIONS and v is not None}
        fields = {"path": self.path, "sha256": self._digest, "options": options, "content": content}
        return dict, (fields,)


class FileOrigin:
    """One module of a file. `route` leads to it from the root, through imported modules."""

    def __init__(self, file: SourceFile, route: tuple[int, ...]) -> None:
        self.file = file
        self.route = route
        self.declarations: dict[str, Declaration] = {}
        self.definitions: Definitions | None = None
        self.texts: list[str] = []  # given to define()
        self.imports: list[Module] = []

    def reload(self) -> Module:
        file = self.file
        if file.copy is None and not file.options.get("isolated"):
            raise ValueError(
                f"{printable(file.path)} cannot be reloaded: it is mapped in place. "
                "Load it with load_module(path, reloadable=True)"
            )
        module = follow(_load(file.path, file.options), self.route)
        self._define_again(module)
        try:
            _furnish(module, self._records(), self.imports)
        except NotFoundError as error:
            remedy = "it was declared on the old module; load_module() starts without declarations"
            raise NotFoundError(f"cannot reload: {error} ({remedy})") from None
        return module

    def _define_again(self, module: Any) -> None:
        if "header" in self.file.options:  # which was read anew: it may have changed with the code
            for text in self.texts:
                module.define(text)
        elif self.definitions:
            module.adopt(self.definitions)

    def reduce(self, selector: Any) -> tuple[Any, ...]:
        """`selector` is None for the module itself, a function's name or declaration, or `{"macro": name}`."""
        if selector is not None and not isinstance(selector, (str, dict)):
            selector = selector.record()
        stored = self.definitions.stored() if self.definitions else None
        fields = self.file, self.route, self._records(), self.imports, selector, stored
        return restore, (PICKLE_VERSION, *fields)

    def _records(self) -> list[tuple[Any, ...]]:
        return [declaration.record() for declaration in list(self.declarations.values())]


def record_origin(
    open: Callable[[str, PrivateCopy | None, Options], Module], path: str, copy: PrivateCopy | None, options: Options
) -> Module:
    """What `open` gives, now able to reload and pickle."""
    file = SourceFile(path, copy, options)  # first, so that a change during the load is noticed
    root = open(path, copy, options)
    set_origins(root, lambda route: FileOrigin(file, route))
    return root


def restore(version: int, *fields: Any) -> Any:
    """Stored pickles call this by name."""
    if version not in (1, 2, PICKLE_VERSION):
        raise LoadError(f"this module was pickled in format {version}; upgrade pyrtmod to read it")
    file, route, records, imports, selector = fields[:5]
    stored = fields[5] if version > 1 else None
    # Release 0.1.0 took any value for a flag, text included. A None that was stored meant False.
    file["options"] |= {name: bool(value) for name, value in file["options"].items() if name in FLAGS}
    if file["content"] is None:
        root = _load_unchanged(file)
    else:
        root = _load_portable(file, shared=selector is not None and not imports and not stored)
    module: Any = follow(root, route)
    if stored:
        from pyrtmod.cabi.definitions import Definitions

        remedy = "load the library with its header on this platform"
        module.adopt(Definitions.from_stored(stored, "the pickled module's header", remedy))
    _furnish(module, records if selector is None else (), imports)
    if isinstance(selector, tuple):
        return _declare(module, selector)
    if isinstance(selector, dict):
        return module.macro(selector["macro"])
    return module if selector is None else module[selector]


def _load(path: object, options: Options) -> Module:
    module: Module = registry.get_global_func("runtime.module.loadfile_so")(path, "so", **options)
    return module


def _load_unchanged(file: dict[str, Any]) -> Module:
    from pyrtmod.dso import cache

    path = file["path"]
    remedy = "load it with portable=True to send the library's bytes along"
    if not os.path.isfile(path):
        raise cannot_load(path, Problem("not-found", "the pickled module's file is missing here", remedy))
    if file["sha256"] is None:
        cause = "the file was replaced or touched after the module was mapped and before it was pickled"
        raise cannot_load(path, Problem("changed", cause, remedy))
    if cache.digest_of_file(path) != file["sha256"]:
        cause = "the file has changed since the pickled module was loaded: its SHA-256 differs"
        raise cannot_load(path, Problem("changed", cause, remedy))
    return _load(path, file["options"])


class _Arrival:
    """A portable library in this process: its copy, a reference on its mapping, a module to share."""

    def __init__(self, file: dict[str, Any]) -> None:
        from pyrtmod.dso import cache

        path, digest, content = file["path"], file["sha256"], [file["content"]]
        if cache.digest_of(content) != digest:
            raise cannot_load(path, Problem("corrupt", "the pickled bytes do not match their SHA-256"))
        self.copy = cache.PrivateCopy(path, digest, content)
        self.reference: object = None
        self.shared: Module | None = None


def _load_portable(file: dict[str, Any], shared: bool) -> Module:
    """Functions share one module. A module arrives as its own, since its user may close it."""
    key = file["path"], file["sha256"], tuple(sorted(file["options"].items()))
    with _lock.held():
        arrival = _arrived.get(key) or _arrived.setdefault(key, _Arrival(file))
        module = arrival.shared if shared else None
        if module is None:
            module = _load(arrival.copy, file["options"])
            arrival.reference = arrival.reference or (module.library and library_handle_of(module.library).opened())
            arrival.shared = module if shared else arrival.shared
    return module


def _declare(module: Any, record: tuple[Any, ...]) -> Any:
    from pyrtmod.cabi.ffi.declaration import Declaration

    return module.add_declared(Declaration.from_record(module.scope, record))


def _furnish(module: Module, records: Iterable[tuple[Any, ...]], imports: list[Module]) -> None:
    for record in records:
        _declare(module, record)
    for imported in imports:
        module.import_module(imported)
