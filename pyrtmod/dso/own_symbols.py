"""Which definition a name must be bound to, where a library's tree and the global scope both have one.

ELF looks in the global scope first, so a library's call to its own `step` would go to libc's. Here its own
strong definitions win, and those of its dependencies. What a process must agree on stays shared.
"""

from __future__ import annotations

from pyrtmod.dso.mappings import superseded_globals
from pyrtmod.dso.paths import is_installed
from pyrtmod.dso.systems import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from pyrtmod.binary.symbols import Symbol
    from pyrtmod.dso.mappings import Mapping
    from pyrtmod.dso.nodes import Node

_FEW_HASHES = 400  # up to which it is quicker to ask the loader about each name
_FEW_NAMES = 20  # up to which it is quicker to search a file for each than to decode its symbols
_ALLOCATOR = frozenset((
    "malloc", "calloc", "realloc", "reallocarray", "free", "cfree", "free_sized", "free_aligned_sized",
    "memalign", "aligned_alloc", "posix_memalign", "valloc", "pvalloc", "malloc_usable_size",
))  # fmt: skip
_OF_THE_LINKER = ("_init", "_fini", "_end", "_edata", "__bss_start")
# Operators new and delete, type information, and the machinery of exceptions.
_OF_CXX = ("_Znw", "_Zna", "_Zdl", "_Zda", "_ZTI", "_ZTS", "__cxa_", "__gxx_", "__dynamic_cast", "_Unwind_")
_CXX_NAMESPACES = ("St", "Sa", "Sb", "Ss", "Si", "So", "Sd", "9__gnu_", "10__cxxabiv1")


def is_shared_name(name: str) -> bool:
    """Whether it belongs to the allocator, the linker or C++'s runtime, whichever library has it."""
    if name in _ALLOCATOR or name in _OF_THE_LINKER or name.startswith(_OF_CXX):
        return True
    # The letters before a namespace say "guard of", "table of", "inside", "const" and the like.
    return name.startswith("_Z") and name[2:].lstrip("GVTCZNKRO").startswith(_CXX_NAMESPACES)


def _is_private(symbol: Symbol) -> bool:
    """Whether a definition is its library's alone. Every library that uses a Fortran COMMON block defines it."""
    name = symbol.name
    is_common = not symbol.is_function and name.endswith("_") and (name.islower() or name == "__BLNK__")
    return not (symbol.weak or symbol.unique or is_common or is_shared_name(name))


def own_nodes(tree: Sequence[Node]) -> list[Node]:
    """The libraries whose definitions win. Of a runtime or the like, the process's first copy must."""
    return [node for node in tree if node.path and not node.is_singleton]


def clashes(tree: Sequence[Node], users: Sequence[Node]) -> dict[str, int]:
    """The names for which `users` would get a global definition in place of the tree's, with its address."""
    own = own_nodes(tree)
    users = [user for user in users if user in own]
    suspects = _suspects(own) if users else None
    return {
        symbol.name: address
        for user in users
        if suspects is None or len(suspects) > _FEW_NAMES or any(map(user.tables.mentions, suspects))
        for symbol, definer in _references_within(user, own)
        if suspects is None or symbol.name in suspects
        if (address := system.global_symbol(symbol.name, symbol.version))
        if _is_own(symbol.name, address, definer or _definer(symbol.name, own))
    }


def _suspects(own: Sequence[Node]) -> set[str] | None:
    """The only names that could clash. None if they are too few to be worth sifting, or there is no telling."""
    if sum(len(node.tables.export_hashes()) for node in own) <= _FEW_HASHES:
        return None
    from pyrtmod.dso.hash_tables import defined_elsewhere

    new = [node.tables.export_hashes() for node in own if node.mapping is None]
    of_new = defined_elsewhere(new[0] if len(new) == 1 else frozenset().union(*new))
    names: set[str] = set()
    for node in own:
        hashes = node.tables.export_hashes()
        common = defined_elsewhere(hashes, node.mapping.name) if node.mapping else of_new
        if common is None:
            return None
        if not hashes.isdisjoint(common):
            private = filter(_is_private, node.tables.exports_among(common))
            names.update(s.name for s in private if system.global_symbol(s.name, s.version))
    return names


def _references_within(user: Node, own: Sequence[Node]) -> Iterator[tuple[Symbol, Node | None]]:
    """Its references that the tree may satisfy, each with the library that does, if that is itself."""
    tables = user.tables
    yield from ((symbol, user) for symbol in tables.replaceable() if not symbol.unique)
    if len(own) > 1:
        of_runtimes = {version for library, version in tables.versions_needed if system.is_runtime(library)}
        yield from ((symbol, None) for symbol in tables.imports() if symbol.version not in of_runtimes)


def _definer(name: str, own: Sequence[Node]) -> Node | None:
    return next((node for node in own if node.tables.definitions(name)), None)


def _is_own(name: str, address: int, definer: Node | None) -> bool:
    """Whether `definer`'s definition is to win over the global one at `address`."""
    if definer is None or _is_preloaded(address):
        return False
    definitions = definer.tables.definitions(name)
    if not definitions or not _is_private(definitions[-1]):
        return False
    if definer.mapping is None:
        return True
    if system.symbol_in(definer.mapping.path, name) == address:  # it is the global one
        return False
    return definitions[-1].is_function or not _is_copy_in_program(definer.mapping, address)


def _is_preloaded(address: int) -> bool:
    return bool(system.preloaded()) and system.file_at(address) in system.preloaded()


def _is_copy_in_program(definer: Mapping, address: int) -> bool:
    """A program holds the variables that it uses of its own libraries, and those use the program's."""
    return not definer.is_ours and system.is_in_program(address)


def shared_addresses(tree: Sequence[Node], own_wins: bool) -> dict[tuple[str, str | None], int]:
    """By name and version, the global definitions that the new libraries must get even if they are deep-bound."""
    own = own_nodes(tree) if own_wins else []
    # Nothing at all is shared with an older build, or with a namesake.
    others = {
        other.name for node in own for other in (node.namesake, node.occupant) if other and other is not node.mapping
    }
    shared, kept = {}, set()
    for user in (node for node in tree if node.is_new()):
        tables = user.tables
        of_runtimes = {version for library, version in tables.versions_needed if system.is_runtime(library)}
        references = [(symbol, None) for symbol in tables.imports()]
        for symbol, definer in [*references, *((s, user) for s in (*tables.replaceable(), *tables.replaceable(True)))]:
            name = symbol.name
            if symbol.thread_local or not (address := system.global_symbol(name, symbol.version)):
                continue
            if user in own and symbol.version not in of_runtimes and (definer := definer or _definer(name, own)):
                if _is_own(name, address, definer) or _is_in(others, name, address):
                    kept.add(name)
                    continue
            shared[name, symbol.version] = address
    return {(name, version): address for (name, version), address in shared.items() if version or name not in kept}


def _is_in(libraries: set[str], name: str, address: int) -> bool:
    return (
        bool(libraries)
        and not is_shared_name(name)
        and system.file_at(address) in libraries.difference(system.preloaded())
    )


def in_newest_builds(tree: Sequence[Node]) -> dict[str, int]:
    """The imports that the old build of a global library would get, with their addresses in the new one."""
    newer, own, found = superseded_globals(), own_nodes(tree), {}
    for symbol in (symbol for node in own if newer and node.is_new() for symbol in node.tables.imports()):
        address = None if symbol.thread_local else system.global_symbol(symbol.name, symbol.version)
        build = newer.get(system.file_at(address) or "") if address else None
        if build and not _definer(symbol.name, own) and (moved := system.symbol_in(build.path, symbol.name)):
            found[symbol.name] = moved
    return found


def overridden(tree: Sequence[Node]) -> list[Node]:
    """The new dependencies for which an earlier library of the tree would replace a definition of their own.

    Each needs a load of its own. The libraries of an installed package were tested with each other as they are.
    """
    own, seen, twice = own_nodes(tree), set[int](), set[str]()
    users = [node for node in own if node.parent and node.is_new()]
    if not users or all(is_installed(node.path or "") for node in own):
        return []
    for node in own:
        hashes = node.tables.export_hashes()
        repeated = node.tables.exports_among(hashes & seen) if not seen.isdisjoint(hashes) else ()
        twice.update(s.name for s in repeated if _is_private(s))
        seen |= hashes

    def is_overridden(user: Node) -> bool:
        subtree = own_nodes(user.subtree())
        definers = ((_definer(name, subtree), _definer(name, own)) for name in twice & user.tables.relocated(False))
        return tree[0] not in subtree and any(its and its is not first for its, first in definers)

    return [user for user in users if twice and is_overridden(user)]


def address_in_use(mapping: Mapping, name: str) -> int | None:
    """The definition that the code of a loaded library gets for a name that it or a dependency defines.

    That may be a global one, as for a preloaded `free`, or the program's copy of `stdout`.
    """
    files = [mapping]
    for file in files:
        if file.tables.definitions(name):
            break
        files += [other for other in map(file.dependency, file.tables.needed) if other and other not in files]
    else:
        return system.symbol(mapping.scope, name)
    own, address = system.symbol_in(file.path, name), system.global_symbol(name)
    if not address or mapping.deepbind:
        return own
    symbol, is_runtime = file.tables.definitions(name)[-1], system.is_singleton(file.file)
    if file is mapping and not is_runtime and name not in file.tables.relocated(lazy=False):
        return own  # the linker bound it
    if (mapping if symbol.is_function else file).deepbind is False:
        return address
    stays_shared = is_runtime or not (symbol.unique or _is_private(symbol)) or _is_preloaded(address)
    return address if stays_shared else own
