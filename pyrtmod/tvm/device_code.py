"""The OpenCL C that a TVM library embeds, and the launches that its host code asks for."""

from __future__ import annotations

import re
import struct
from _thread import _local
from collections.abc import Callable
from ctypes import c_char, c_int
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from pyrtmod.arrays.driver import HOST, driver_for
from pyrtmod.arrays.dtypes import OPENCL, Device
from pyrtmod.arrays.tensor import Tensor
from pyrtmod.errors import CallError, LoadError, refusal
from pyrtmod.function import Function
from pyrtmod.module import Module
from pyrtmod.process.call_state import thread
from pyrtmod.tvm.device_workspace import mirrors
from pyrtmod.tvm.embedded import Payload, context_of
from pyrtmod.tvm.serialization import RECOMPILE, Reader

if TYPE_CHECKING:
    from pyrtmod.arrays.driver import Launch

    Record = list[tuple[Launch, tuple[Any, ...], object]]  # each launch, its words, and the call that made it

_AXES = [f"{level}Idx.{axis}" for level in ("block", "thread") for axis in "xyz"]
_LETTERS = {
    "handle": "Q", "float32": "f", "float64": "d", "int8": "b", "int16": "h", "int32": "i",
    "int64": "q", "uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q", "bool": "i",
}  # fmt: skip
_MAX_RECORDS = 1024  # for each function
# What compilers put in a library. With any other function, host code may differ from call to call.
STATELESS = re.compile(
    r"(TVM|__tvm_|_ITM_|__stack_chk_|__trunc|__extend)\w+|__cxa_finalize|__gmon_start__"
    r"|_init|_fini|mem(cpy|move|set)|(ceil|floor|round|nearbyint|sqrt|pow|exp|log2?)f?"
)


class _Current(_local):
    index = 0  # of the device that this thread's host code has chosen
    record: Record | None = None


_current = _Current()


def _refuse_call(*values: object) -> None:
    raise TypeError("only its library can launch a device's kernel; call the library's function")


def _set_device(arguments: int, count: int) -> None:
    """It is given a type and an index, in 16 bytes each."""
    _current.index = c_int.from_address(arguments + 24).value


def load_opencl(stream: Payload) -> Module:
    """The loader `runtime.module.loadbinary_opencl`. It needs no driver until a launch."""
    context, reader = context_of(stream), Reader(stream, "its OpenCL module")
    if context.abi != "ffi":
        raise _unsupported(f"is from an older TVM; {RECOMPILE}")
    if (format := reader.text("the format")) != "cl":
        raise _unsupported(f"has the format {format[:20]!r}, and only source text is supported")
    signatures = {}
    for _ in range(reader.count("the kernels")):
        name, _ = reader.text("a kernel's name"), reader.text("a kernel's name")
        types = [reader.dtype() for _ in range(reader.count("a kernel's parameters", 4))]
        signatures[name] = types, reader.texts("a kernel's launch tags")
        reader.unpack(f"<{reader.count('the extra tags', 4)}i", "the extra tags")
    _, *pieces = re.split(r"// Function: (.*)\n", reader.text("the source"))
    sources = dict(zip(pieces[::2], pieces[1::2], strict=True))
    launches: dict[str, Callable[[int, int], None]] = {"__tvm_set_device": _set_device}
    for name, (types, tags) in signatures.items():
        if name not in sources:
            raise reader.fail(f"it has no source for {name}")
        unknown = [*set(types) - set(_LETTERS), *set(tags) - set(_AXES)]
        if unknown := unknown + re.findall(r"image2d\w*_t", sources[name]):
            raise _unsupported(f"uses {unknown[0]} in {name}, which is not supported")
        launches[name] = _launcher(name, sources[name], [_LETTERS[kind] for kind in types], tags)
    context.device_type, context.launches = OPENCL, context.launches | launches
    return Module(dict.fromkeys(launches, _refuse_call))


def _unsupported(detail: str) -> LoadError:
    return refusal("unsupported", f"its OpenCL module {detail}")


def _corrected(name: str, source: str) -> str:
    """The source without the faults that TVM's code generator leaves in it."""
    if "attention_merge_state" in name:
        # All of a head's threads read a sum that each then overwrites. TVM leaves out the barrier.
        source = re.sub(r"(?m)^  (?=S(_ptr)?\[)", "  barrier(CLK_GLOBAL_MEM_FENCE); ", source)
    # OpenCL C forbids a kernel's parameter to be a bool.
    return re.sub(r"__kernel void [^;{]*", lambda head: re.sub(r"\bbool(?= \w+[,)])", "int", head[0]), source)


def _launcher(name: str, source: str, letters: list[str], tags: list[str]) -> Callable[[int, int], None]:
    """What takes the native arguments: the kernel's own, and then an extent for each tag."""
    arity = len(letters)
    launches: dict[int, Launch] = {}  # by device
    written: list[int] = []
    # Each is a code and a word, in which a narrow int comes first and a float is a double.
    given = [letter.replace("f", "d") for letter in letters] + ["q"] * len(tags)
    layout = struct.Struct("".join(f"8x{letter}0Q" for letter in given))
    native_arguments, expected = c_char * layout.size, len(given)
    grid_of = itemgetter(*(arity + tags.index(axis) if axis in tags else -1 for axis in _AXES))

    def build(index: int) -> Launch:
        written[:] = _written(name, source, arity)
        launch = driver_for(Device(OPENCL, index)).build(name, _corrected(name, source), letters, written)
        return launches.setdefault(index, launch)

    def launch_for_library(arguments: int, count: int) -> None:
        if count != expected:
            raise CallError(f"the library gives {name} {count} arguments, not {expected}")
        values = (*layout.unpack(native_arguments.from_address(arguments)), 1)
        x, y, z, width, height, depth = grid_of(values)
        if x <= 0 or y <= 0 or z <= 0 or width <= 0 or height <= 0 or depth <= 0:
            return
        index, record = _current.index, _current.record
        launch = launches.get(index) or build(index)
        extents = x * width, y * height, z * depth, width, height, depth
        words = extents + values[:arity]
        if mirrors:
            _launch_with_mirrors(launch, extents, list(values[:arity]), letters, written)
        else:
            launch(words)
        if record is not None:
            record.append((launch, words, thread.scope))

    return launch_for_library


def _launch_with_mirrors(
    launch: Launch, extents: tuple[int, ...], arguments: list[Any], letters: list[str], written: list[int]
) -> None:
    used = {i: mirrors[word] for i, word in enumerate(arguments) if letters[i] == "Q" and word in mirrors}
    for index, mirror in used.items():
        arguments[index] = mirror.before_launch(may_write=index in written)
    launch((*extents, *arguments))
    for index in used.keys() & written:
        used[index].after_write()


def _written(name: str, source: str, arity: int) -> list[int]:
    """The parameters that may be written to: all but those that are only ever plainly read."""
    definition = re.search(rf"(?s)void {re.escape(name)}\(([^;)]*)\) {{(.*)", source)
    names = re.findall(r"(\w+)(?:,|$)", definition[1]) if definition else []
    if not definition or len(names) != arity:
        return list(range(arity))
    # A store begins its line, and an address is taken with & or by adding to the pointer.
    body = re.sub(r"vload\d+\(0, \w+", "", definition[2])
    writing = r"(?m)(^\s*|&\(*){0}\b|\b{0}\b(?!\[)"
    return [i for i, each in enumerate(names) if re.search(writing.format(each), body)]


def with_records(function: Function) -> Function:
    """`function`, which repeats its launches without its host code when its arguments recur.

    That code only checks the arguments and computes extents, but calls back four times to launch.
    """
    library_handle, host = function.kernel.library_handle, function.kernel.host
    records: dict[tuple[object, ...], Record] = {}

    def call(*values: Any, **named: Any) -> Any:
        parts: list[object] = []
        for value in values:
            kind = type(value)
            if kind is Tensor and value.driver is not HOST:
                parts += value.address, value.form
            elif kind is int or kind is bool or (kind is float and value):  # 0.0 equals -0.0
                parts += kind, value
            else:
                return function(*values, **named)
        if named or library_handle.reference is None:
            return function(*values, **named)
        record = records.get(key := tuple(parts))
        if record is None:  # most arguments that come once never come again
            if len(records) >= _MAX_RECORDS:
                records.clear()
            records[key] = []
            return function(*values)
        if not record:
            return run_and_record(key, values)
        for launch, words, _ in record:
            launch(words)
        return None

    def run_and_record(key: tuple[object, ...], values: tuple[Any, ...]) -> Any:
        outer, service = _current.record, host.last_service
        record: Record = []
        try:
            _current.record = record
            result = function(*values)
        finally:
            _current.record = outer
        is_alone = len({scope for _, _, scope in record}) == 1  # a signal's handler may launch too
        if is_alone and result is None and host.last_service is service and not host.has_runtime:
            records[key] = record
        return result

    def bind(*values: Any) -> Callable[[], Any]:
        function.bind(*values)
        return partial(call, *values)

    name, doc = function.__name__, function.__doc__
    return Function(name, call, bind, doc, kernel=function.kernel, policy=function.policy)


LOADERS = {"runtime.module.loadbinary_opencl": load_opencl}
