"""Open a shared library as a Module in this process: read it, plan the link, run the plan."""

from __future__ import annotations

import io

from pyrtmod import registry
from pyrtmod.binary import open_regular, signature_of
from pyrtmod.binary.library_file import LibraryFile
from pyrtmod.dso import access_problem, content_problem
from pyrtmod.dso.dependencies import dependency_tree, names_of, runs_by_itself, unresolved_in
from pyrtmod.dso.library import LibraryHandle, open_library
from pyrtmod.dso.mappings import REACHABLE, Request, abandoned_builds, check_file, refuse_if_overwritten
from pyrtmod.dso.plan import prepare
from pyrtmod.dso.search import search_folders
from pyrtmod.dso.systems import system
from pyrtmod.errors import LoadError, Problem, cannot_load, warn
from pyrtmod.load import LINK_FLAGS
from pyrtmod.module import embed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import abc
    from collections.abc import Callable, Sequence
    from typing import IO, NoReturn, Protocol

    from pyrtmod.binary import Signature, Tables
    from pyrtmod.dso.cache import PrivateCopy
    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.mappings import LibraryReference, Mapping
    from pyrtmod.dso.plan import LinkPlan
    from pyrtmod.load import Options
    from pyrtmod.module import Module

    class Abi(Protocol):
        """One library as its convention sees it. `detect(file, options)` makes one, or None."""

        name: str
        needs_current_build: bool  # whether an older build that is still mapped will not do

        def plan(self, tree: list[Node]) -> LinkPlan: ...

        def link(self, plan: LinkPlan, request: Request) -> LibraryReference:
            """Open the library with the plan's services. The rest of the plan is done already."""

        def modules(self, file: LibraryFile, library_handle: LibraryHandle) -> list[Module]:
            """The file's modules, the root first. The library may not be open yet."""

        def outline(self, file: LibraryFile) -> abc.Mapping[str, Sequence[str] | None]:
            """The root's functions, with their inputs where known. It loads no large data."""

        def obstacles(self, file: LibraryFile) -> abc.Mapping[str, str]:
            """For each of those that cannot run, why, in words that follow its name."""


def open_module(path: str, copy: PrivateCopy | None, options: Options) -> Module:
    """`path` is resolved already. With `copy`, that is read and mapped in its place."""
    flags = {name: bool(value) for name, value in options.items() if name in LINK_FLAGS}
    search = search_folders("load_module", options.get("search"))
    request = Request(path, options.get("symbols"), search, copy=copy.path if copy else None, **flags)
    has_file, signature = not system.has_builtin(path), None
    with (copy.reader() if copy else _reader(request)) if has_file else io.BytesIO() as stream:
        file = LibraryFile(path, stream)
        if has_file and (problem := content_problem(file.binary)):
            _refuse(request, problem)
        if has_file and not copy:
            signature = signature_of(stream.fileno())
            refuse_if_overwritten(path, signature)
        abi, tables = choose_abi(file, options), file.tables
        library_handle = LibraryHandle(path, lambda: _link(abi, tables, request, copy, signature))
        root = embed(abi.modules(file, library_handle), library_handle)
    if not options.get("defer"):
        library_handle.acquire()
    return root


def _reader(request: Request) -> IO[bytes]:
    try:
        return open_regular(request.path)
    except OSError as error:
        problem = access_problem(request.path, error)
    _refuse(request, problem)


def _refuse(request: Request, problem: Problem) -> NoReturn:
    """Ask the system loader first, so that the error has its words too."""
    open_library(request)
    raise cannot_load(request.path, problem)


def _link(
    abi: Abi, tables: Tables, request: Request, copy: PrivateCopy | None, read_as: Signature | None
) -> LibraryReference:
    """The part of loading that `defer=True` postpones."""
    path = request.path
    if read_as and check_file(path)[1] not in (read_as, None):
        cause = "the file changed between being read and being opened"
        raise cannot_load(path, Problem("changed", cause, "load it again"))
    tree = dependency_tree(path, tables, search=request.search, own=request.own_dependencies)
    plan = abi.plan(tree)
    request = prepare(plan, request)
    is_autonomous = runs_by_itself(plan.tree)
    reference = _link_copy(abi, plan, request, copy) if copy else abi.link(plan, request)
    if is_autonomous:  # at once: its constructors have run, even if the load now fails
        reference.pins.add(REACHABLE)
    _check_dependencies(reference.mapping, [node.path for node in plan.tree[1:] if node.path])
    if not reference.is_stale:
        if unresolved := unresolved_in(reference, plan.tree):
            from pyrtmod.dso.diagnose import warn_of_unresolved

            warn_of_unresolved(plan.tree, names_of(unresolved))
    elif abi.needs_current_build:
        cause = "its model would run on the kernels of the older build that is still mapped"
        raise cannot_load(path, Problem("changed", cause, "load it with reloadable=True"))
    reference.pins.update(plan.pins)
    return reference


def _check_dependencies(mapping: Mapping, paths: list[str]) -> None:
    """Warn of a dependency that was rebuilt, while a library that stays holds the old build."""
    staying = abandoned_builds(mapping)
    for path in paths:
        try:
            signature = signature_of(path)
        except OSError:
            continue
        mapping.dependencies.setdefault(path, signature)
        if any(old.dependencies.get(path, signature) != signature for old in staying):
            warn(
                f"{path} changed on disk, but {mapping.file} was dropped without close() and keeps "
                "the old build mapped, so the old code will run"
            )


def _link_copy(abi: Abi, plan: LinkPlan, request: Request, copy: PrivateCopy) -> LibraryReference:
    """Another process may clear the cache at any moment, so a copy that vanished is put back."""
    from pyrtmod.dso.cache import ATTEMPTS

    attempts = ATTEMPTS
    while True:
        copy.restore()
        try:
            return abi.link(plan, request.replace(copy=copy.path))
        except LoadError as error:
            attempts -= 1
            if not attempts or any(problem.kind != "not-found" for problem in error.problems):
                raise


def choose_abi(file: LibraryFile, options: Options) -> Abi:
    chosen = options.get("abi")
    targets = [target for name, (_, target) in registry.ABIS.items() if chosen in (None, name)]
    for target in dict.fromkeys(targets):
        detect: Callable[[LibraryFile, Options], Abi | None] = registry.imported(target)
        if abi := detect(file, options):
            return abi
    raise AssertionError("the last convention takes any library")
