"""Open a shared library as a Module in this process: read it, plan the link, run the plan."""

from __future__ import annotations

import io

from pyrtmod import catalog
from pyrtmod.binary.file_types import Binary
from pyrtmod.binary.library_file import LibraryFile
from pyrtmod.binary.reader import open_regular, revision_of
from pyrtmod.dso.checks import examine
from pyrtmod.dso.dependencies import dependency_tree
from pyrtmod.dso.library import LibraryHandle
from pyrtmod.dso.mappings import REACHABLE
from pyrtmod.dso.open import load_preloads, open_library
from pyrtmod.dso.paths import search_folders
from pyrtmod.dso.request import Request
from pyrtmod.dso.systems import system
from pyrtmod.dso.unresolved import names_of, unresolved_in
from pyrtmod.errors import Problem, cannot_load
from pyrtmod.load.options import LINK_FLAGS
from pyrtmod.module import embed
from pyrtmod.process.libc import CAN_UNWIND

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import abc
    from collections.abc import Callable, Sequence
    from typing import IO, Any, Protocol

    from pyrtmod.dso.cache import PrivateCopy
    from pyrtmod.dso.link_plan import LinkPlan
    from pyrtmod.dso.mappings import LibraryReference
    from pyrtmod.dso.nodes import Node
    from pyrtmod.load.options import Options
    from pyrtmod.module import Module

    class Abi(Protocol):
        """One library as its convention sees it. `detect(file, options)` makes one, or None."""

        name: str

        def plan(self, tree: list[Node]) -> LinkPlan: ...

        def link(self, plan: LinkPlan, request: Request) -> LibraryReference:
            """Call `open_library` with the addresses of the plan's services."""

        def modules(self, file: LibraryFile, library_handle: LibraryHandle) -> list[Module]:
            """The file's modules, the root first. The library may not be open yet."""

        def outline(self, file: LibraryFile) -> abc.Mapping[str, Sequence[str] | None]:
            """The root's functions, with their inputs where known. It loads no large data."""

        def obstacles(self, file: LibraryFile) -> abc.Mapping[str, str]:
            """For each of those that cannot run, why, in words that follow its name."""


def open_module(path: str, copy: PrivateCopy | None, options: Options) -> Module:
    """`path` is resolved already. With `copy`, that is read and mapped in its place."""
    flags: dict[str, Any] = {name: value for name, value in options.items() if name in LINK_FLAGS}
    search = search_folders("load_module", options.get("search"))
    request = Request(path, options.get("symbols"), search, private_copy=copy, **flags)
    binary = _read(request)
    with LibraryFile(path, binary, copy.reader if copy else lambda: open_as_read(path, binary)) as file:
        abi = choose_abi(file, options)
        library_handle = LibraryHandle(path, lambda: _link(abi, binary, request))
        root = embed(abi.modules(file, library_handle), library_handle)
    if not options.get("defer"):
        library_handle.opened()
    return root


def _read(request: Request) -> Binary:
    if system.has_builtin(request.path):
        return Binary(io.BytesIO(), request.path)
    binary, problem = examine(request.path, request.read)
    if binary is None or problem:
        open_library(request)  # so that the error has the system loader's words too
        raise cannot_load(request.path, *filter(None, [problem]))
    return binary


def open_as_read(path: str, binary: Binary) -> IO[bytes]:
    """The file that `binary` was read from."""
    _require_unchanged(path, binary)
    return open_regular(path)


def _require_unchanged(path: str, binary: Binary) -> None:
    try:
        is_changed = binary.revision is not None and revision_of(path)[:4] != binary.revision[:4]
    except OSError:
        is_changed = True
    if is_changed:
        cause = "the file changed between being read and being opened"
        raise cannot_load(path, Problem("changed", cause, "load it again"))


def _link(abi: Abi, binary: Binary, request: Request) -> LibraryReference:
    """The part of loading that `defer=True` postpones."""
    _require_unchanged(request.path, binary)
    plan = abi.plan(dependency_tree(request, binary))
    load_preloads(plan)
    reference = abi.link(plan, request.replace(plan=plan))
    if reference.mapping.runs_by_itself():  # at once: its constructors have run, even if the load now fails
        reference.pins.add(REACHABLE)
    tree, unresolved = unresolved_in(reference.mapping)
    mapped = [reference.mapping, *(each for each in reference.mapping.with_dependencies() if each.is_ours)]
    if CAN_UNWIND and (unresolved or any(each.tables.may_leave_calls() for each in mapped)):
        from pyrtmod.unwind.traps import set_traps

        set_traps(reference.mapping, unresolved)
    if unresolved:
        from pyrtmod.dso.diagnose import warn_of_unresolved

        warn_of_unresolved(tree, names_of(unresolved))
    reference.pins.update(plan.pins)
    return reference


def choose_abi(file: LibraryFile, options: Options) -> Abi:
    chosen = options.get("abi")
    targets = [target for name, (_, target) in catalog.ABIS.items() if chosen in (None, name)]
    for target in dict.fromkeys(targets):
        detect: Callable[[LibraryFile, Options], Abi | None] = catalog.imported(target)
        if abi := detect(file, options):
            return abi
    raise AssertionError("the last convention takes any library")
