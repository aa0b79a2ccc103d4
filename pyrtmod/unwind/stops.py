"""Stopping the libraries that were running in a call, and those that cannot be trusted without them."""

from __future__ import annotations

from functools import partial

from pyrtmod.dso.fixups import all_link_maps
from pyrtmod.dso.mappings import exclusively, mapping_named
from pyrtmod.dso.paths import is_installed
from pyrtmod.dso.systems import system
from pyrtmod.dso.systems.base import stem_of
from pyrtmod.dso.systems.posix import name_of
from pyrtmod.process.call_state import is_entered_from_c
from pyrtmod.unwind.destructors import cancel_destructors
from pyrtmod.unwind.fortran import flush_units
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
    affected = {user for culprit in culprits for user in culprit.with_dependents()}
    singletons = {mapping for mapping in affected if system.is_singleton(mapping.name)}
    replaceable = affected - singletons | exclusively(_loaded_for, affected)
    for runtime in filter(_is_fortran_runtime, {each for culprit in culprits for each in _needed_by(culprit)}):
        if not flush_units(runtime.path) and runtime not in replaceable:
            return None
    reason = f"it was stopped when {cause}"
    steps: Steps = [
        partial(exclusively, each.stop, reason, each in replaceable) for each in (*singletons, *replaceable)
    ]
    steps += [partial(exclusively, cancel_destructors, replaceable), flush_streams]
    if not is_entered_from_c(call.caller):  # or the thread's state may be that of an outer call
        steps.append(partial(reset_thread, call.files))
    return [*steps, partial(call.fail, error, is_first=True), call.end()]


def _loaded_for(stopped: set[Mapping]) -> set[Mapping]:
    """The dependencies that nothing else uses. They may hold a lock, or have a file open, on the others' behalf."""
    private = {each for mapping in stopped for each in mapping.with_dependencies() if _is_private(each)} - stopped
    if not private:
        return private
    others = {mapping_named(name_of(record)) for record in all_link_maps()} - stopped - private
    return private - {each for other in others if other and not other.stop_cause for each in _needed_by(other)}


def _is_private(dependency: Mapping) -> bool:
    """An installed one may get other users later. libgfortran is worth that risk, as it keeps its caller's units."""
    is_shared = is_installed(dependency.file) or system.is_singleton(dependency.name)
    is_held = dependency.references or dependency.is_abandoned or not dependency.is_ours
    return not is_held and (not is_shared or _is_fortran_runtime(dependency))


def _needed_by(user: Mapping) -> set[Mapping]:
    """Whoever has loaded it."""
    return {
        each for needed in map(user.dependency, user.tables.needed) if needed for each in needed.with_dependencies()
    }


def _is_fortran_runtime(mapping: Mapping) -> bool:
    return stem_of(mapping.name) == "gfortran"
