"""Calls whose arguments are packed once."""

from __future__ import annotations

from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.tensor import Tensor
from pyrtmod.function import Function
from pyrtmod.process.call_state import CallScope
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.codec import Outgoing
from pyrtmod.tvm.kernel import Kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    Frame = tuple[Any, ...]

RUNS_BEFORE_SERIES = 4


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
        host, reference = first.host, first.acquire()
        for words, position, source in self._varying:
            words[position] = tensors[source].dltensor
        with CallScope((host, reference)) as scope:
            for kernel, native, arguments in self._calls:
                if (status := native(*arguments)) or scope.error is not None:
                    kernel.conclude(scope, status, [codes.NONE], reference)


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
