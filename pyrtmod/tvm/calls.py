"""Call a function of either convention: in general, by a fast path, or as one of a series.

The fast path is straight-line code for the argument types that a kernel was last called with. It
covers numbers, and arrays that need no staging.
"""

from __future__ import annotations

import ctypes
import struct
from _thread import _local
from _weakref import ref
from collections import deque

from pyrtmod.arrays import loans
from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.memory import HOST
from pyrtmod.arrays.tensor import Tensor, as_tensor, copy_of, view
from pyrtmod.errors import CallError
from pyrtmod.function import Function, specialize
from pyrtmod.process.call_state import CallScope, thread
from pyrtmod.process.signals import is_interruption
from pyrtmod.resources.handle import InUse
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.codec import Outgoing, driver_among

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.dso.library import LibraryHandle
    from pyrtmod.dso.mappings import LibraryReference
    from pyrtmod.tvm.codec import Host

    Frame = tuple[Any, ...]

_MAX_SPECIALIZATIONS = 8
RUNS_BEFORE_SERIES = 4  # making one costs about as much as these


class _Running(_local):
    references: tuple[tuple[LibraryHandle, LibraryReference], ...] = ()


_running = _Running()


def as_one_call(library_handle: LibraryHandle | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run `function`, whose kernel calls all go through even if `library_handle` is closed meanwhile."""
    if library_handle is None:
        return function(*arguments)
    outer = _running.references
    references = (*outer, (library_handle, library_handle.reference or library_handle.acquire()))
    try:
        _running.references = references
        return function(*arguments)
    finally:
        _running.references = outer


class SharedScope(CallScope):
    """One scope for a run of calls to a module's kernels, which saves each opening its own."""

    __slots__ = ("idle_for",)

    def __init__(self, host: Host | None = None, reference: LibraryReference | None = None) -> None:
        CallScope.__init__(self, (host, reference))
        self.idle_for = host  # None during a call, so that one nested in it takes another scope

    def tidy(self) -> None:
        """Do between two calls what the end of a scope would."""
        self.error = None
        self.kept.clear()


_NO_SCOPE = SharedScope()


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
        self.native = codes.NativeFunction(address)
        self.library_handle = library_handle
        self.handle = handle
        self.gives_values = False  # as far as has been seen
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
        if reference := library_handle.reference:
            return reference
        running = (reference for owner, reference in _running.references if owner is library_handle)
        return next(running, None) or library_handle.acquire()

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

        if library_handle is None or host.calls_back or outgoing.handles:
            return bound_in_general
        none = self._none
        spare: deque[codes.Prepared] = deque()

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

        return bound

    def _run_with(self, reference: LibraryReference | None, frame: Frame, outgoing: Outgoing) -> Any:
        result = self.host.convention.new_result()
        arguments = self.host.convention.arguments(self.handle, frame, result)
        if not outgoing.handles:
            return self.run(reference, arguments, result, outgoing)
        with InUse() as in_use:
            for handle in outgoing.handles:
                in_use.add(handle)
            return self.run(reference, arguments, result, outgoing)

    def run(
        self,
        reference: LibraryReference | None,
        arguments: Sequence[Any],
        result: Any,
        outgoing: Outgoing | None = None,
    ) -> Any:
        host, scope = self.host, thread.scope
        if not host.calls_back:
            return self.conclude(_NO_SCOPE, self.native(*arguments), result, reference, outgoing)
        thread.reported = None
        if type(scope) is not SharedScope or scope.idle_for is not host:
            with host.scope_type((host, reference)) as scope:
                return self.conclude(scope, self.native(*arguments), result, reference, outgoing)
        scope.idle_for = None
        value = self.conclude(scope, self.native(*arguments), result, reference, outgoing)
        if scope.waiting or scope.kept or scope.error is not None:
            scope.tidy()
        scope.idle_for = host
        return value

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
            if scope is _NO_SCOPE:
                raise self.failure()
            scope.fail(self.failure())  # a callback's own exception, if any, came first
            raise scope.error  # type: ignore[misc]
        none = self._none
        value = None if result[0] == none else self.finish(result, reference, outgoing)
        result[0] = none
        # The library may recover from a callback's failure, but not from Ctrl-C.
        if scope.error is not None and (is_interruption(scope.error) or not isinstance(scope.error, Exception)):
            raise scope.error
        return value

    def failure(self) -> BaseException:
        return self.host.take_error() or CallError(f"{self.name}() failed without giving a reason")

    def finish(self, result: Any, reference: LibraryReference | None, outgoing: Outgoing | None = None) -> Any:
        self.gives_values = True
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
        call = specialized(self.host, values, helpers)
        if call is not None:
            call.__qualname__ = self.name
            function.__call__ = call


class Series:
    """Calls to one module's tvm-ffi kernels that return nothing, with arguments packed once.

    Some tensors vary: each run is given others in their place, which must need no staging. One
    thread at a time runs it.
    """

    def __init__(self) -> None:
        self._calls: list[tuple[Kernel, Any, Sequence[Any]]] = []
        self._varying: list[tuple[Any, int, int]] = []  # a call's words, a position in them, and which tensor
        self._kept: list[Outgoing] = []

    def add(self, kernel: Kernel, values: Sequence[Any], varying: dict[int, int]) -> bool:
        """Add a call if it suits. `varying` maps some of its arguments to those of a run, by index."""
        host = self._calls[0][0].host if self._calls else kernel.host
        if kernel.host is not host or host.convention is not codes.FFI or host.has_runtime or kernel.gives_values:
            return False
        try:
            frame, outgoing = kernel.pack(values)
        except ValueError:  # an argument needs staging
            return False
        words, _, _, arguments = codes.prepare(codes.FFI, frame)
        self._calls.append((kernel, kernel.native, arguments))
        self._kept.append(outgoing)
        for index, source in varying.items():
            self._varying.append((words, 2 * index + 1, source))
            outgoing.tensors.pop(words[2 * index + 1], None)
        return True

    def __call__(self, *tensors: Tensor) -> None:
        first = self._calls[0][0]
        host, reference, scope = first.host, first.acquire(), thread.scope
        if not host.calls_back:
            scope = _NO_SCOPE
        elif type(scope) is not SharedScope or scope.idle_for is not host:
            with SharedScope(host, reference):
                return self(*tensors)
        for words, position, source in self._varying:
            words[position] = tensors[source].dltensor
        owner, scope.idle_for, thread.reported = scope.idle_for, None, None
        waiting = scope.waiting
        for kernel, native, arguments in self._calls:
            if (status := native(*arguments)) or waiting or scope.error is not None:
                kernel.conclude(scope, status, [codes.NONE], reference)
                scope.tidy()
        scope.idle_for = owner


class Repeated:
    """Calls that recur with other tensors in some places. After a few runs they become a `Series`."""

    def __init__(self) -> None:
        self._runs = 0
        self._series: Series | None = None
        self._alignment = 0

    def rerun(self, *tensors: Tensor) -> bool:
        """Make the calls on `tensors`, if there is a series and they suit it."""
        if self._series is None:
            return False
        for tensor in tensors:
            if tensor.alignment < self._alignment:
                return False
        self._series(*tensors)
        return True

    def note(self, calls: Sequence[Sequence[Any]], *tensors: Tensor) -> None:
        """Count a run of `calls`, each of which is a function and its arguments."""
        self._runs += 1
        if self._runs != RUNS_BEFORE_SERIES or tensors[0].driver is not HOST:
            return
        series = Series()
        for function, *values in calls:
            if not isinstance(function, Function) or not (kernel := function.kernel):
                return
            if not series.add(kernel, values, {i: tensors.index(v) for i, v in enumerate(values) if v in tensors}):
                return
        self._series, self._alignment = series, max(kernel.host.policy.alignment, 8)


_MAX_DESCRIPTORS = 256  # for each argument
_MAX_ARGUMENTS = 64
_SCALARS: dict[type, int] = {int: codes.INT, bool: codes.BOOL, float: codes.FLOAT}
# `spare` is a deque because a list would reallocate each time that it empties and fills.
_TEMPLATE = """
def call({parameters}*rest):
    reference = library_handle.reference
    try:
        if reference is None or rest{objections}:
            prepared = None
        else:{borrows}
            try:
                prepared = spare.pop()
            except IndexError:
                prepared = prepare()
            ints, floats, result, arguments = prepared{stores}
    except unusual:
        prepared = None
    if prepared is None:
        return general(*given({names}), *rest){invoke}
    spare.append(prepared)
    return value
"""
# from_buffer refuses what is read-only, empty or not compact.
_BORROW = """
            array = {array}
            held{index} = first_byte(array)
            shape, kind, word{index}, kept{index} = seen{index}.get(addressof(held{index}), unseen)
            if shape != array.shape or kind is not array.{kind}:
                word{index}, kept{index} = seen{index}.renew(
                    addressof(held{index}), array, array.{kind}
                )"""
_INVOKE_IN_SCOPE = """
    value = run(reference, arguments, result)"""
_INVOKE = """
    if native(*arguments):
        raise failure()
    code = result[0]
    if code == {none}:
        value = None
    else:
        value = result[1] if code == {int} else finish(result, reference)
        result[0] = {none}"""
_ABSENT = object()


class _Descriptors(dict[int, tuple[object, ...]]):
    """By address: the shape and kind of the array last seen there, and a DLTensor for that.

    They refer to no array, so they cannot go stale.
    """

    def __init__(self, alignment: int) -> None:
        self.alignment = max(alignment, 8)

    def renew(self, address: int, array: Any, kind: object) -> tuple[int, object]:
        seen = as_tensor(array)
        if seen is None or address % self.alignment or seen.dtype == "bool":
            raise KeyError(address)
        described = view(None, address, seen.shape, seen.dtype)
        if len(self) >= _MAX_DESCRIPTORS:
            self.clear()
        self[address] = seen.shape, kind, described.dltensor, described
        return described.dltensor, described


def _is_plain_array(value: Any) -> bool:
    return type(value).__name__ in ("ndarray", "array", "bytearray", "memoryview", "mmap")


def specialized(host: Host, values: Sequence[Any], helpers: dict[str, Any]) -> Callable[..., Any] | None:
    """`helpers` are library_handle, native, general, run, finish and failure."""
    if len(values) > _MAX_ARGUMENTS:
        return None
    convention, driver = host.convention, driver_among(values, host.device_type)
    objections = borrows = stores = ""
    kinds = []
    for index, value in enumerate(values):
        name, kind = f"a{index}", type(value)
        code, word = codes.DLTENSOR, name
        if kind is not Tensor:
            objections += f" or type({name}) is not type{index}"
        if kind in _SCALARS:
            code = _SCALARS[kind]
        elif kind is Tensor:
            # Nothing else has `dltensor`, so asking for it checks the type too.
            if driver is HOST:
                objections += f" or {name}.alignment < {max(host.policy.alignment, 8)}"
            else:
                objections += f" or {name}.driver is not driver or {name}.offset"
            if convention is not codes.FFI:
                objections += f" or {name}.dtype is boolean"
            word = f"{name}.dltensor"
        elif driver is HOST and _is_plain_array(value):
            is_numpy = hasattr(value, "dtype")
            borrows += _BORROW.format(
                index=index, array=name if is_numpy else f"memoryview({name})", kind="dtype" if is_numpy else "format"
            )
            helpers[f"seen{index}"] = _Descriptors(host.policy.alignment)
            word = f"word{index}"
        else:
            return None
        helpers[f"type{index}"] = kind
        kinds.append((code, 0))
        position = (index + 1) * convention.words_per_value - 1
        stores += f"\n            {'floats' if kind is float else 'ints'}[{position}] = {word}"
    frame = convention.frame(kinds)
    invoke = (_INVOKE_IN_SCOPE if host.calls_back else _INVOKE).format(
        none=convention.outgoing(codes.NONE), int=convention.outgoing(codes.INT)
    )
    source = _TEMPLATE.format(
        parameters="".join(f"a{index}=absent, " for index in range(len(values))) + ("/, " if values else ""),
        names="".join(f"a{index}, " for index in range(len(values))),
        objections=objections,
        borrows=borrows,
        stores=stores,
        invoke=invoke,
    )
    helpers.update(
        absent=_ABSENT,
        driver=driver,
        given=lambda *values: [value for value in values if value is not _ABSENT],
        boolean=DataType("bool"),
        unusual=(TypeError, ValueError, AttributeError, KeyError, BufferError, struct.error),
        spare=deque(),
        prepare=lambda: codes.prepare(convention, frame),
        unseen=(None,) * 4,
        addressof=ctypes.addressof,
        first_byte=ctypes.c_char.from_buffer,
    )
    return specialize(source, helpers)
