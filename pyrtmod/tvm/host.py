"""Host: the runtime that one library sees, with its settings and the way that errors cross."""

from __future__ import annotations

from pyrtmod.arrays.staging import Policy
from pyrtmod.dso.systems import system
from pyrtmod.errors import log_failure
from pyrtmod.process.call_state import CallScope, thread
from pyrtmod.process.signals import is_interruption
from pyrtmod.tvm.codec import Codec
from pyrtmod.tvm.conventions import CONVENTIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pyrtmod.dso.mappings import LibraryReference
    from pyrtmod.module import Module
    from pyrtmod.tvm.conventions import Ffi
    from pyrtmod.tvm.ffi.runtime import Runtime

    Caller = tuple["Host", LibraryReference | None]  # the `context` of a kernel call's scope


class Host(Codec):
    """`imports` are searched for what the library calls by name. `calls_back` says if it enters Python at all."""

    has_runtime = False
    last_service: object = None  # changes with each pooled workspace and each callback that is served
    scope_type = CallScope

    def __init__(
        self, convention: Ffi, policy: Policy, imports: Sequence[Module] = (), calls_back: bool = True
    ) -> None:
        super().__init__(convention, policy)
        self.imports = imports
        self.calls_back = calls_back
        self.region_seconds: dict[int, float] = {}  # the work in each parallel region, lately

    def report(self, error: BaseException) -> None:
        """Carry a callback's exception to the caller of the native function."""
        if thread.scope is not None:
            thread.scope.fail(error)
            return
        log_failure("a callback raised outside any call by pyrtmod", error)
        tell_tvm(error)

    def take_error(self) -> BaseException | None:
        """Why the call that just returned on this thread failed."""
        error, thread.reported = thread.reported, None
        if error is not None and is_interruption(error):
            return error
        # If TVM loaded the same file first, the library reports to TVM's runtime.
        runtime = _tvm_runtime() if self.convention.name == "ffi" else None
        return (runtime.take_error() if runtime else None) or error


# TVM itself may call a library that it shares with us, and so may the library's own threads.
_NO_CALLER = {name: (Host(convention, Policy(convention.alignment)), None) for name, convention in CONVENTIONS.items()}


def current_host() -> Host:
    """That of the call in progress on this thread."""
    scope = thread.scope
    host: Host = ((scope and scope.context) or _NO_CALLER["ffi"])[0]
    return host


def current_caller(abi: str = "ffi") -> Caller:
    """The host and library of the call in progress on this thread, if that has the convention `abi`."""
    caller: Caller | None = thread.scope.context if thread.scope else None
    return caller if caller and caller[0].convention.name == abi else _NO_CALLER[abi]


def tell_tvm(error: BaseException) -> None:
    """TVM may have loaded the same file and be the caller. It crashes if given no reason."""
    runtime = _tvm_runtime()
    if runtime is not None:
        runtime.set_error(error)


def _tvm_runtime() -> Runtime | None:
    """The runtime of a real TVM in this process, which makes its symbols global."""
    if not system.symbol(system.global_scope, "TVMFFIErrorMoveFromRaised"):
        return None
    from pyrtmod.tvm.ffi.runtime import loaded_runtime

    return loaded_runtime()
