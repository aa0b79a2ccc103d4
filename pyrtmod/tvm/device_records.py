"""Repeat a function's launches on a device without running its host code.

That code only checks the arguments and computes extents, but calls back four times for one launch.
What it does depends on its tensors' forms and on its numbers, and not on which buffers it is given.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.tensor import Tensor
from pyrtmod.function import Function
from pyrtmod.tvm.device_launch import current

if TYPE_CHECKING:
    from pyrtmod.arrays.driver import Launch
    from pyrtmod.tvm.device_launch import Log

    # A launch, its words, and what picks the words for other buffers out of the two joined.
    Step = tuple[Launch, tuple[Any, ...], Callable[[tuple[Any, ...]], tuple[Any, ...]]]
    Record = tuple[list[int], list[Step]]  # the buffers of the latest call, and its launches

_MAX_RECORDS = 1024  # for each function
# What compilers put in a library. With any other function, host code may differ from call to call.
STATELESS = re.compile(
    r"(TVM|__tvm_|_ITM_|__stack_chk_|__trunc|__extend)\w+|__cxa_finalize|__gmon_start__"
    r"|_init|_fini|mem(cpy|move|set)|(ceil|floor|round|nearbyint|sqrt|pow|exp|log2?)f?"
)
_SEEN_ONCE: Record = [], []


def with_records(function: Function) -> Function:
    """`function`, which records its launches when a form of arguments recurs, and from then on repeats them."""
    library_handle, host = function.kernel.library_handle, function.kernel.host
    records: dict[tuple[object, ...], Record] = {}

    def call(*values: Any, **named: Any) -> Any:
        parts: list[object] = []
        buffers: list[int] = []
        for value in values:
            kind = type(value)
            if kind is Tensor and value.driver is not HOST and not value.offset:  # others are staged
                buffers.append(value.address)
                parts += value.form, buffers.index(value.address)  # one that is given twice must be so again
            elif kind is int or kind is bool or (kind is float and value):  # 0.0 equals -0.0
                parts += kind, value
            else:
                return function(*values, **named)
        if named or library_handle.reference is None:
            return function(*values, **named)
        record = records.get(key := tuple(parts))
        if record is None:  # numbers that come once mostly never come again
            if len(records) >= _MAX_RECORDS:
                records.clear()
            records[key] = _SEEN_ONCE
            return function(*values)
        if record is _SEEN_ONCE:
            return run_and_record(key, buffers, values)
        latest, steps = record
        if buffers != latest:
            steps = [(launch, pick((*words, *buffers)), pick) for launch, words, pick in steps]
            records[key] = buffers, steps
        for launch, words, _ in steps:
            launch(words)
        return None

    def run_and_record(key: tuple[object, ...], buffers: list[int], values: tuple[Any, ...]) -> Any:
        outer, service = current.log, host.last_service
        log: Log = []
        try:
            current.log = log
            result = function(*values)
        finally:
            current.log = outer
        is_alone = len({scope for _, _, scope in log}) == 1  # a signal's handler may launch too
        is_clear = not any(type(value) is int and value in buffers for value in values)  # which word is a buffer
        if is_alone and is_clear and result is None and host.last_service is service and not host.has_runtime:
            records[key] = buffers, [_step(launch, words, buffers) for launch, words, _ in log]
        return result

    def bind(*values: Any) -> Callable[[], Any]:
        function.bind(*values)
        return partial(call, *values)

    name, doc = function.__name__, function.__doc__
    return Function(name, call, bind, doc, kernel=function.kernel, policy=function.policy)


def _step(launch: Launch, words: tuple[Any, ...], buffers: list[int]) -> Step:
    places = [
        len(words) + buffers.index(word) if type(word) is int and word in buffers else place
        for place, word in enumerate(words)
    ]
    return launch, words, itemgetter(*places)
