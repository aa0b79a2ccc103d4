"""Open a shared library as a Module in this process: read it, check it, link it."""

from __future__ import annotations

import io

from pyrtmod.binary.reader import Binary, open_regular, signature_of
from pyrtmod.dso.backend import system
from pyrtmod.dso.dependencies import dependency_tree
from pyrtmod.dso.fitness import DANGEROUS, access_problem, content_problem
from pyrtmod.dso.images import check_file, refuse_if_overwritten
from pyrtmod.dso.library import DSOLibrary
from pyrtmod.dso.unresolved import names_of, unresolved_in
from pyrtmod.errors import LoadError, Problem, UnresolvedSymbolWarning, cannot_load, printable, warn
from pyrtmod.library_file import LibraryFile
from pyrtmod.library_module import LibraryModule
from pyrtmod.tvm.detect import RUNTIME_NAMES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any, NoReturn

    from pyrtmod.binary.reader import Signature
    from pyrtmod.dso.dependencies import Node
    from pyrtmod.dso.images import Mapping
    from pyrtmod.dso.private_copy import PrivateCopy
    from pyrtmod.module import Module
    from pyrtmod.tvm.linking import Linker

_MAX_NAMES_IN_WARNING = 100
_COPY_ATTEMPTS = 5


def open_module(
    path: str,
    copy: PrivateCopy | None = None,
    *,
    abi: str | None = None,
    alignment: int | None = None,
    staging: str = "auto",
    defer: bool = False,
    **options: Any,
) -> Module:
    """`path` is resolved already. With `copy`, that is read and mapped in its place."""
    library = DSOLibrary(path, defer=True, **options)
    with copy.reader() if copy else _reader(library) as file:
        binary = Binary(file, path, with_symbols=True)
        problem = None if system.has_builtin(path) else content_problem(binary)
        if problem:
            library._request.copy = copy.path if copy else None
            _refuse(library, problem)
        described = LibraryFile(path, file, binary.tables, abi)
        code = LibraryModule(library, described)
        opener = library._opener = _Opener(binary, copy, described.blob_symbol is not None)
        if not copy and not isinstance(file, io.BytesIO):
            opener.signature = signature_of(file.fileno())
            refuse_if_overwritten(path, opener.signature)
        root, *embedded = modules = described.modules(code)
    if described.abi != "c":
        from pyrtmod.tvm.linking import Linker, Needs

        needs = Needs(described.abi, binary.tables, described.exports)
        tree = dependency_tree(path, binary) if needs.runtime else []
        opener.linker = Linker(path, needs, tree, alignment, staging, code._imports)
        code._host = host = opener.linker.host
        for module in modules:
            module.library, module._label = library, path
            module._staging = host.alignment, host.staging
    root._embedded += embedded
    if not defer:
        library._claim()
    return root


def _reader(library: DSOLibrary) -> IO[bytes]:
    if system.has_builtin(library.path):
        return io.BytesIO()
    try:
        return open_regular(library.path)
    except OSError as error:
        problem = access_problem(library.path, error)
    _refuse(library, problem)


def _refuse(library: DSOLibrary, problem: Problem) -> NoReturn:
    """Ask the system loader first, so that the error has its words too."""
    library._open()
    raise cannot_load(library.path, problem)


class _Opener:
    """The part of loading that `defer=True` postpones."""

    signature: Signature | None = None
    linker: Linker | None = None

    def __init__(self, binary: Binary, copy: PrivateCopy | None, embeds_modules: bool) -> None:
        self._binary = binary
        self._copy = copy
        self._embeds_modules = embeds_modules

    def __call__(self, library: DSOLibrary) -> Mapping:
        path = library.path
        if self.signature and check_file(path)[1] not in (self.signature, None):
            cause = "the file changed between being read and being opened"
            raise cannot_load(path, Problem("changed", cause, "load it again"))
        tree = dependency_tree(path, self._binary)
        broken = [node for node in tree if node.problem and node.problem.kind in DANGEROUS]
        if broken:
            from pyrtmod.dso.diagnose import broken_dependency

            raise cannot_load(path, *map(broken_dependency, broken))
        if any(node.name in RUNTIME_NAMES and node.path is None for node in tree):
            from pyrtmod.tvm.linking import require_runtime

            require_runtime(path, tree)
        mapping = self._open(library, tree)
        if mapping.is_stale and self._embeds_modules:
            cause = "its model would run on the kernels of the older build that is still mapped"
            raise cannot_load(path, Problem("changed", cause, "load it with reloadable=True"))
        if not mapping.is_stale and (names := names_of(unresolved_in(mapping, tree))):
            _warn_unresolved(path, names)
        library._opener = DSOLibrary._open  # the file's tables are no longer needed
        return mapping

    def _open(self, library: DSOLibrary, tree: list[Node]) -> Mapping:
        attempts = _COPY_ATTEMPTS
        while True:
            if self._copy:
                self._copy.restore()
                library._request.copy = self._copy.path
            try:
                return self.linker.open(library, tree) if self.linker else library._open()
            except LoadError as error:
                attempts -= 1
                # Another process may have cleared the cache at just that moment.
                is_unexplained = all(problem.kind == "not-found" for problem in error.problems)
                if not (attempts and self._copy and is_unexplained):
                    raise


def _warn_unresolved(path: str, names: list[str]) -> None:
    from pyrtmod.dso.demangle import demangle

    shown = ", ".join(printable(demangle(name)) for name in names[:_MAX_NAMES_IN_WARNING])
    more = f" and {len(names) - _MAX_NAMES_IN_WARNING} more" * (len(names) > _MAX_NAMES_IN_WARNING)
    warn(
        f"{path} calls functions that nothing provides: {shown}{more}. Reaching one ends the "
        "process. Supply them with symbols=, or refuse such libraries with lazy=False.",
        UnresolvedSymbolWarning,
    )
