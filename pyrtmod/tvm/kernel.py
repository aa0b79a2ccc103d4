"""Kernel: a native function of either convention, and the general way to call it."""

from __future__ import annotations

from _weakref import ref
from collections import deque

from pyrtmod.arrays import loans
from pyrtmod.arrays.tensor import Tensor, as_tensor, copy_of
from pyrtmod.errors import CallError
from pyrtmod.function import Function
from pyrtmod.process.call_state import CallScope, reads_status, thread
from pyrtmod.process.signals import is_interruption
from pyrtmod.resources.handle import InUse
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.codec import Outgoing
from pyrtmod.tvm.fast_call import fast_call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    from pyrtmod.dso.library import LibraryHandle
    from pyrtmod.dso.mappings import LibraryReference
    from pyrtmod.tvm.host import Host

    Frame = tuple[Any, ...]

_MAX_SPECIALIZATIONS = 8
_NO_SCOPE = CallScope()
_GIVEN = "given"  # among what a scope keeps: the arrays that its call was given


class ModelScope(CallScope):
    """Open for one run of a model, whose kernel calls all go through even if the library is closed meanwhile."""

    __slots__ = ("library_handle", "reference", "given")

    def __init__(self, library_handle: LibraryHandle | None, host: Host | None = None) -> None:
        self.library_handle = library_handle
        self.reference = (library_handle.reference or _reference_to(library_handle)) if library_handle else None
        CallScope.__init__(self, host and (host, self.reference))
        self.given: object = ()  # its inputs and weights, in any nesting


def given_arrays() -> Iterator[Tensor]:
    """Those of the call in progress on this thread that are not scratch memory, which is soon used again."""
    scope = thread.scope
    pending = [scope.given if isinstance(scope, ModelScope) else scope and scope.kept.get(_GIVEN)]
    for value in pending:
        if isinstance(value, (tuple, list)):
            pending += value
        elif not isinstance(value, (str, int, float)) and (tensor := as_tensor(value)):
            yield tensor


def _reference_to(library_handle: LibraryHandle) -> LibraryReference | None:
    """For a library that has not been opened yet, or has been closed."""
    scope = thread.scope
    if isinstance(scope, ModelScope) and scope.library_handle is library_handle:
        return scope.reference
    return library_handle.acquire()


class Kernel:
    """A function that a library exports, or with no `library_handle`, a function object of the runtime."""

    def __init__(
        self,
        host: Host,
        name: str,
        address: int,
        library_handle: LibraryHandle | None,
        handle: Any = None,
        reference: LibraryReference | None = None,
    ) -> None:
        self.host = host
        self.name = name
        self.native: Callable[..., int] = codes.NativeFunction(address)
        self.library_handle = library_handle
        self.handle = handle
        self._reference = reference
        self._none = host.convention.outgoing(codes.NONE)
        self._function: Callable[[], Function | None] = lambda: None
        self._last_types: tuple[type, ...] | None = None
        self._specialized_for: tuple[type, ...] | None = None
        self._specializations_left = 0 if host.has_runtime else _MAX_SPECIALIZATIONS

    def as_function(self, doc: str | None = None) -> Function:
        function = Function(self.name, self.call, self.bind, doc, kernel=self, policy=self.host.policy)
        self._function = ref(function)
        return function

    def acquire(self) -> LibraryReference | None:
        library_handle = self.library_handle
        if library_handle is None:
            return self._reference
        return library_handle.reference or _reference_to(library_handle)

    def call(self, *values: Any, **keywords: Any) -> Any:
        if keywords:
            raise TypeError(f"{self.name}() takes its arguments by position, not by name")
        reference = self.acquire()
        outgoing = Outgoing(self.host, reference)
        try:
            frame = self.host.convention.frame(outgoing.encode_arguments(self.name, values))
            result = self._run_with(reference, frame, outgoing)
            outgoing.staging.finish()
        finally:
            outgoing.kept.clear()
            loans.collect()
        if self._specializations_left:
            self._adapt(values)
        return result

    def pack(self, values: Sequence[Any]) -> tuple[Frame, Outgoing]:
        """Arguments for many calls, and what keeps them alive."""
        host = self.host
        outgoing = Outgoing(host, self.acquire(), host.policy.without_copies())
        frame = host.convention.frame(outgoing.encode_arguments(self.name, values))
        outgoing.reference = None  # close() must still be able to unmap
        return frame, outgoing

    def bind(self, *values: Any) -> Callable[[], Any]:
        host, library_handle, native = self.host, self.library_handle, self.native
        frame, outgoing = self.pack(values)

        def bound_in_general() -> Any:
            return self._run_with(self.acquire(), frame, outgoing)

        if library_handle is None or outgoing.handles:
            return bound_in_general
        none, arrays = self._none, [*outgoing.tensors.values()]
        spare: deque[codes.Prepared] = deque()

        def bound_in_scope() -> Any:
            try:
                prepared = spare.pop()
            except IndexError:
                prepared = codes.prepare(host.convention, frame)
            value = self.run(library_handle.reference or self.acquire(), prepared[3], prepared[2], arrays, outgoing)
            spare.append(prepared)
            return value

        @reads_status
        def bound() -> Any:
            reference = library_handle.reference or self.acquire()
            try:
                prepared = spare.pop()
            except IndexError:
                prepared = codes.prepare(host.convention, frame)
            _, _, result, arguments = prepared
            if native(*arguments):
                raise self.failure()
            value = None
            if result[0] != none:
                value, result[0] = self.finish(result, reference, outgoing), none
            spare.append(prepared)
            return value

        return bound_in_scope if host.calls_back else bound

    def _run_with(self, reference: LibraryReference | None, frame: Frame, outgoing: Outgoing) -> Any:
        result = self.host.convention.new_result()
        arguments = self.host.convention.arguments(self.handle, frame, result)
        arrays = [*outgoing.tensors.values()]
        if not outgoing.handles:
            return self.run(reference, arguments, result, arrays, outgoing)
        with InUse() as in_use:
            for handle in outgoing.handles:
                in_use.add(handle)
            return self.run(reference, arguments, result, arrays, outgoing)

    @reads_status
    def run(
        self,
        reference: LibraryReference | None,
        arguments: Sequence[Any],
        result: Any,
        arrays: Sequence[Any],
        outgoing: Outgoing | None = None,
    ) -> Any:
        """Call it with native arguments, which describe `arrays`, in a scope if it may enter Python."""
        host = self.host
        if not host.calls_back:
            return self.conclude(_NO_SCOPE, self.native(*arguments), result, reference, outgoing)
        outer, thread.reported = thread.scope, None
        with host.scope_type((host, reference)) as scope:
            scope.kept[_GIVEN] = outer.given if isinstance(outer, ModelScope) else arrays
            if not self.native(*arguments):
                return self.conclude(scope, 0, result, reference, outgoing)
            errors = [self._failure_in(scope)]
        # Out here, since on Python 3.10 a signal can skip the end of a block that raises.
        raise errors.pop()  # a variable would form a cycle with the traceback

    def conclude(
        self,
        scope: CallScope,
        status: int,
        result: Any,
        reference: LibraryReference | None,
        outgoing: Outgoing | None = None,
    ) -> Any:
        """The value or the exception of the call that has just returned `status`."""
        if status:
            raise self.failure() if scope is _NO_SCOPE else self._failure_in(scope)
        none = self._none
        value = None if result[0] == none else self.finish(result, reference, outgoing)
        result[0] = none
        # The library may recover from a callback's failure, but not from Ctrl-C.
        if scope.error is not None and (is_interruption(scope.error) or not isinstance(scope.error, Exception)):
            raise scope.error
        return value

    def failure(self) -> BaseException:
        return self.host.take_error() or CallError(f"{self.name}() failed without giving a reason")

    def _failure_in(self, scope: CallScope) -> BaseException:
        scope.fail(self.failure())  # a callback's own exception, if any, came first
        assert scope.error is not None
        return scope.error

    def finish(self, result: Any, reference: LibraryReference | None, outgoing: Outgoing | None = None) -> Any:
        code, word = self.host.convention.incoming(result[0]), result[1]
        if code == codes.DLTENSOR:
            self._specializations_left = 0  # only the general path knows who owns an argument
            if outgoing is not None and word in outgoing.tensors:  # one of its own arguments
                return outgoing.tensors[word]
        value = self.host.decode((code, word), reference, owned=True)
        # Nothing says how long the memory behind a bare DLTensor lasts.
        return copy_of(value) if code == codes.DLTENSOR and value else value

    def _adapt(self, values: tuple[Any, ...]) -> None:
        """After two calls in a row with the same types, switch to code made for those."""
        types = tuple(map(type, values))
        repeated, self._last_types = types == self._last_types, types
        function = self._function()
        if not repeated or types == self._specialized_for or function is None:
            return
        self._specialized_for = types
        self._specializations_left -= 1
        names = ("library_handle", "native", "run", "finish", "failure")
        helpers = {name: getattr(self, name) for name in names} | {"general": self.call}
        call = fast_call(self.host, values, helpers)
        if call is not None:
            call.__qualname__ = self.name
            function.__call__ = call
