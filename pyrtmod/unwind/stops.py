"""Stopping the libraries that were running in a call, and those that cannot be trusted without them."""

from __future__ import annotations

from functools import partial

from pyrtmod.dso.fixups import all_link_maps
from pyrtmod.dso.mappings import exclusively, is_global, mapping_named
from pyrtmod.dso.paths import is_installed
from pyrtmod.dso.systems import system
from pyrtmod.dso.systems.posix import name_of
from pyrtmod.process.call_state import is_entered_from_c
from pyrtmod.unwind.destructors import cancel_destructors
from pyrtmod.unwind.fortran import flush_units, is_fortran_runtime
from pyrtmod.unwind.leftovers import flush_streams, reset_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.dso.mappings import Mapping
    from pyrtmod.unwind.calls import Call
    from pyrtmod.unwind.steps import Steps


def culprits_in(call: Call) -> list[Mapping]:
    """A runtime, or anything else of which a process can have only one, goes on serving its other users."""
    running = list(filter(None, map(mapping_named, call.files)))
    return [mapping for mapping in running if not system.is_singleton(mapping.name)] or running[:1]


def plan_stop(call: Call, culprits: list[Mapping], cause: str, error: Exception) -> Steps | None:
    """None if a Fortran unit would stay locked for other users. Only flushing the units tells, which is harmless."""
    runtimes = {each for culprit in culprits for each in _linked_to(culprit) if is_fortran_runtime(each)}
    locked = {runtime for runtime in runtimes if not flush_units(runtime)}
    users = exclusively(_with_users, culprits)
    singletons = {user for user in users if system.is_singleton(user.name)}
    replaceable = (users - singletons) | exclusively(_loaded_for, users)
    if not locked <= replaceable:
        return None
    reason = f"it was stopped when {cause}"
    steps: Steps = [partial(exclusively, each.stop, reason, False) for each in singletons]
    steps += [partial(exclusively, each.stop, reason) for each in replaceable]
    # libgfortran's destructor only closes its units, which an extension module may yet come to use.
    steps += [partial(exclusively, cancel_destructors, replaceable - runtimes), flush_streams]
    if not is_entered_from_c(call.caller):  # or the thread's state may be that of an outer call
        steps.append(partial(reset_thread, call.files))
    return [*steps, partial(call.fail, error, is_first=True), call.end()]


def _with_users(culprits: list[Mapping]) -> set[Mapping]:
    """They, and the libraries that are bound to them at any depth, by name or through the global scope."""
    found = list(culprits)
    for mapping in found:
        users = mapping.with_dependents()
        if is_global(mapping):
            users += [other for other in _all_mapped() if other.is_ours and _takes_a_symbol(other, mapping)]
        found += set(users).difference(found)
    return set(found)


def _takes_a_symbol(user: Mapping, provider: Mapping) -> bool:
    names = (symbol.name for symbol in user.tables.imports() if provider.tables.definitions(symbol.name))
    return any(not system.symbol_in(user.path, name) for name in names)


def _loaded_for(stopped: set[Mapping]) -> set[Mapping]:
    """The dependencies that nothing else uses. They may hold a lock, or have a file open, on the others' behalf."""
    private = {each for mapping in stopped for each in mapping.with_dependencies() if _is_private(each)} - stopped
    others = _all_mapped() - stopped - private if private else set()
    return private - {each for other in others if not other.stop_cause for each in _linked_to(other)}


def _is_private(dependency: Mapping) -> bool:
    """Whether it was mapped only as a dependency, and is no library that other code is likely to want later.

    libgfortran counts anyway, since a fresh copy of its caller would find the old one's units open.
    """
    is_held = dependency.references or dependency.is_abandoned or not dependency.is_ours
    is_common = is_installed(dependency.file) or system.is_singleton(dependency.name)
    return not is_held and (not is_common or is_fortran_runtime(dependency))


def _linked_to(user: Mapping) -> set[Mapping]:
    """The libraries that it needs, even if other code loaded it, and those that they are known to need."""
    return {
        each for needed in map(user.dependency, user.tables.needed) if needed for each in needed.with_dependencies()
    }


def _all_mapped() -> set[Mapping]:
    return set(filter(None, [mapping_named(name_of(record)) for record in all_link_maps()]))
