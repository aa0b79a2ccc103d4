"""Go through Relax bytecode without running its kernels, and keep only what each run must do.

For inputs of a known form, checks, symbolic shapes and the place of each tensor are settled, so the
planner does those at once, on stand-ins. It follows calls between the model's functions. Where only
a run can tell how to go on, at a condition or at a result from Python, a trace ends with that
question. What the planner cannot follow, it leaves to the interpreter from that step on.
"""

from __future__ import annotations

from ctypes import c_int8
from functools import partial

from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.tensor import Tensor, copy_of, size_of
from pyrtmod.process.signals import is_interruption
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.builtins import control, tensors
from pyrtmod.tvm.model import kernel_of
from pyrtmod.tvm.relax.executable import CALL, GOTO, RETURN
from pyrtmod.tvm.relax.functions import ByName, call_python
from pyrtmod.tvm.relax.interpreter import interpret, routine_of, unwrapped
from pyrtmod.tvm.relax.stand_ins import Cell
from pyrtmod.tvm.values import share

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.arrays.pool import Storage, StoragePool
    from pyrtmod.dso.library import LibraryHandle
    from pyrtmod.tvm.kernel import Kernel
    from pyrtmod.tvm.relax.interpreter import Caller, Frame, Routine, Routines
    from pyrtmod.tvm.relax.stand_ins import Backing, StandIns

    # A function that gives a status, its arguments, and the kernel if it is that one's native code.
    Call = tuple[Callable[..., Any], Sequence[Any], Kernel | None]

MAX_BYTES = 64 << 20  # for one replay: its tensors, and an estimate for its plan
_CALL_BYTES = 2048
_byte_at = c_int8.from_address
_FORMULA = "compute_symbolic_expr"  # how the compiler names a kernel that only computes a number
_MOVES = {
    control.make_tuple, control.tuple_getitem, control.tuple_reset_item, control.make_closure,
    control.copy, control.null_value, tensors.shape_of,
}  # fmt: skip
_CHECKS = set(tensors.CHECKS.values())
_VIEWS = {tensors.alloc_tensor, tensors.reshape, *tensors.UNREGISTERED.values()}
# Which operand is the heap.
_ON_THE_HEAP = {tensors.match_shape: 1, tensors.match_prim_value: 1, tensors.make_shape: 0, tensors.make_prim_value: 0}


class Point:
    """A place in a run: before the step `position` of `routine`, which will return to `caller`.

    A value that it waits for goes to the register `target`.
    """

    __slots__ = ("routine", "frame", "position", "target", "caller")

    def __init__(self, routine: Routine, frame: Frame, position: int, target: int, caller: Point | None) -> None:
        self.routine, self.frame, self.position, self.target, self.caller = routine, frame, position, target, caller


class Trace:
    """A stretch of a run: `holders` take what it is given, it makes its `calls`, and then `ask` gives a value.

    That is the function's result, unless there is a `point` to go on from. Then its form chooses
    among the `successors`.
    """

    __slots__ = ("holders", "calls", "ask", "point", "successors")

    ask: Callable[[], Any]

    def __init__(self) -> None:
        self.holders: list[Cell | Backing] = []
        self.calls: list[Call] = []
        self.point: Point | None = None
        self.successors: dict[object, Trace] = {}


class _Unplannable(Exception):
    pass


class Planner:
    """Plans the traces of one replay. It packs the calls to the kernels of `library_handle`."""

    def __init__(self, routines: Routines, stand_ins: StandIns, library_handle: LibraryHandle | None) -> None:
        self.size = 0
        self._routines, self._stand_ins, self._library_handle = routines, stand_ins, library_handle
        self._kept: list[object] = []  # what packed arguments point to

    def first_trace(self, routine: Routine, inputs: Sequence[Any]) -> Trace:
        trace = Trace()
        frame = routine.frame_for(self._stand_ins.for_given(tuple(inputs), trace.holders))
        return self._plan(trace, Point(routine, frame, 0, routine.discard, None))

    def successor(self, point: Point, value: Any) -> Trace:
        """What follows `point` for values of the form of `value`."""
        trace = Trace()
        resumed = self._resumed(point, self._stand_ins.for_given(value, trace.holders))
        self.size += sum(holder.value.nbytes for holder in trace.holders if type(holder.value) is Tensor)
        return self._plan(trace, resumed)

    def _resumed(self, point: Point, value: Any) -> Point:
        """A copy that has been given `value`. Other traces will go on from the original."""
        heaps = self._stand_ins.heaps
        copies = {item: copy_of(item) for item in point.frame if type(item) is Tensor and item in heaps}
        heaps.update(copies.values())
        frame = [copies.get(item, item) if type(item) is Tensor else item for item in point.frame]
        frame[point.target] = value
        return Point(point.routine, frame, point.position, point.routine.discard, point.caller)

    def _plan(self, trace: Trace, start: Point) -> Trace:
        point: Point | None = start
        while point is not None:
            position = point.position
            try:
                point = self._step(trace, point)
            except Exception as error:  # if it is the model's own, the interpreter raises it in its turn
                if is_interruption(error):
                    raise
                assert point is not None
                point.position = position
                trace.ask = partial(interpret_from, self._routines, self._stand_ins, point)
                break
        return trace

    def _step(self, trace: Trace, point: Point) -> Point | None:
        """Plan one step, and give the point after it, or None if the trace ends."""
        if self.size > MAX_BYTES:
            raise _Unplannable
        action, fetch, target = point.routine.steps[point.position]
        operands = fetch(point.frame)
        point.position += 1
        if type(action) is not int:
            return self._call(trace, point, action, operands, target)
        if action == CALL:
            function, arguments = unwrapped(*operands)
            callee = routine_of(function, self._routines)
            if callee is None:
                return self._call(trace, point, _call_value, (function, *arguments), target)
            frame, point.target = callee.frame_for(arguments), target
            self.size += _CALL_BYTES // 8 + 8 * len(frame)
            return Point(callee, frame, 0, callee.discard, point)
        if action == RETURN:
            if point.caller is not None:
                return self._resumed(point.caller, operands[0])
            trace.ask = partial(self._stand_ins.real, operands[0])
            return None
        if action != GOTO and not isinstance(operands[0], int):
            raise _Unplannable
        if action == GOTO or not operands[0]:
            point.position = target
        return point

    def _call(self, trace: Trace, point: Point, action: Any, operands: Sequence[Any], target: int) -> Point | None:
        if action is control.call_tir_dyn and kernel_of(operands[0]):
            action, operands = operands[0], (*operands[1:-1], *operands[-1])
        value = self._settled(action, operands)
        if value is not NotImplemented:
            point.frame[target] = value
            return point
        if any(map(self._is_heap, operands)):
            raise _Unplannable
        self.size += _CALL_BYTES
        if target == point.routine.discard:
            trace.calls.append(self._packed(action, operands) or (self._statement(action, operands), (), None))
            return point
        if action is tensors.read_if_cond and _is_flag(operands[0]):
            trace.ask = partial(_read_flag, operands[0])
        else:
            share(operands)
            trace.ask = partial(_call_on_real, self._stand_ins, action, operands)
        trace.point, point.target = point, target
        self.size += 8 * len(point.frame)
        return None

    def _settled(self, action: Any, operands: Sequence[Any]) -> Any:
        """The result of a call that the form alone decides, or else NotImplemented."""
        stand_ins = self._stand_ins
        if action in _MOVES:
            return action(*operands)
        if action in _CHECKS:
            return action(*_contents(operands))
        if action is tensors.alloc_tensor and operands[0].is_shared:
            operands = self._storage(tensors.pool_like(operands[0]), operands[0].size), *operands[1:]
        if action in _VIEWS:
            return stand_ins.for_view(action(*operands), operands[0])
        if action in _ON_THE_HEAP:
            heap = operands[_ON_THE_HEAP[action]]
            if heap is not None and not self._is_heap(heap):
                raise _Unplannable
            return action(*operands)
        if action is tensors.alloc_shape_heap:
            stand_ins.heaps.add(heap := action(*operands))
            return heap
        if action is tensors.alloc_storage:
            context, shape, device, dtype, *_ = operands
            return self._storage(context[device], size_of(shape, dtype))
        # The compiler's kernel that computes lengths takes the heap alone.
        if kernel_of(action) and len(operands) == 1 and self._is_heap(operands[0]):
            return action(*operands)
        is_formula = action is tensors.read_if_cond or (kernel_of(action) and action.__name__.startswith(_FORMULA))
        return action(*operands) if is_formula and all(isinstance(x, int) for x in operands) else NotImplemented

    def _storage(self, pool: StoragePool, size: int) -> Storage:
        self.size += size + _CALL_BYTES
        if self.size > MAX_BYTES:
            raise _Unplannable
        return self._stand_ins.for_storage(pool.take(size), pool)

    def _is_heap(self, value: object) -> bool:
        return type(value) is Tensor and value in self._stand_ins.heaps

    def _packed(self, action: Any, operands: Sequence[Any]) -> Call | None:
        """A call straight to native code, if it needs nothing done for it at each run."""
        kernel = kernel_of(action)
        if kernel is None or kernel.library_handle is not self._library_handle:
            return None
        if kernel.host.convention is not codes.FFI or kernel.host.device_type != HOST.device[0]:
            return None
        try:
            frame, outgoing = kernel.pack(operands)
        except (TypeError, ValueError) as error:  # it has a cell, or a view that needs staging
            if is_interruption(error):
                raise
            return None
        self._kept.append(outgoing)
        return kernel.native, codes.prepare(codes.FFI, frame)[-1], kernel

    def _statement(self, action: Any, operands: Sequence[Any]) -> Callable[[], None]:
        """A call through Python. One that keeps none of its tensors is given the stand-ins themselves."""
        stand_ins = self._stand_ins
        is_flat = not any(isinstance(operand, (tuple, control.Closure)) for operand in operands)
        borrower = _attention(action.name) if is_flat and type(action) is ByName else None

        def call_on_real() -> None:
            _call_on_real(stand_ins, action, operands)

        def call_kernel() -> None:
            action(*_contents(operands))

        def call_if_not_replaced() -> None:
            if action.current() is borrower:
                action.call(borrower, _contents(operands))
            else:
                call_on_real()

        if borrower:
            return call_if_not_replaced
        if is_flat and kernel_of(action):
            return call_kernel
        share(operands)
        return call_on_real


def interpret_from(routines: Routines, stand_ins: StandIns, point: Point, value: Any = None) -> Any:
    """Leave the replay, and interpret the rest of the run. `value` is what `point` waits for."""
    callers: list[Caller] = []
    current: Point | None = point
    while current is not None:
        callers.append((current.routine, [*map(stand_ins.real, current.frame)], current.position, current.target))
        current = current.caller
    callers.reverse()
    routine, frame, position, target = callers.pop()
    frame[target] = value
    return interpret(routines, routine, frame, position, callers)


def _attention(name: str) -> Callable[..., Any] | None:
    if not name.startswith("vm.builtin.attention"):
        return None
    from pyrtmod.tvm.builtins.language.paged_cache import ATTENTION

    return ATTENTION.get(name)


def _contents(operands: Sequence[Any]) -> list[Any]:
    return [operand.value if type(operand) is Cell else operand for operand in operands]


def _call_on_real(stand_ins: StandIns, action: Callable[..., Any], operands: Sequence[Any]) -> Any:
    return action(*map(stand_ins.real, operands))


def _call_value(function: Callable[..., Any], *arguments: Any) -> Any:
    return call_python(function, arguments)


def _is_flag(value: object) -> bool:
    return type(value) is Tensor and value.dtype == "bool" and value.nbytes == 1 and value.driver is HOST


def _read_flag(flag: Tensor) -> bool:
    return _byte_at(flag.address).value != 0
