"""The OpenCL C that a TVM library embeds: reading it, and preparing each kernel's source for a driver."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from pyrtmod.arrays.driver import driver_for
from pyrtmod.arrays.dtypes import OPENCL, Device
from pyrtmod.errors import LoadError, refusal
from pyrtmod.module import Module
from pyrtmod.tvm.device_launch import AXES, launcher, set_device
from pyrtmod.tvm.embedded import Payload, context_of
from pyrtmod.tvm.serialization import RECOMPILE, Reader

if TYPE_CHECKING:
    from pyrtmod.arrays.driver import Launch

_FORMATS = {
    "handle": "Q", "float32": "f", "float64": "d", "int8": "b", "int16": "h", "int32": "i",
    "int64": "q", "uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q", "bool": "i",
}  # fmt: skip


def _refuse_call(*values: object) -> None:
    raise TypeError("only its library can launch a device's kernel; call the library's function")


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
    launches: dict[str, Callable[[int, int], None]] = {"__tvm_set_device": set_device}
    for name, (types, tags) in signatures.items():
        if name not in sources:
            raise reader.fail(f"it has no source for {name}")
        unknown = [*set(types) - set(_FORMATS), *set(tags) - set(AXES)]
        if unknown := unknown + re.findall(r"image2d\w*_t", sources[name]):
            raise _unsupported(f"uses {unknown[0]} in {name}, which is not supported")
        formats = [_FORMATS[kind] for kind in types]
        launches[name] = launcher(name, formats, tags, partial(_build, name, sources[name], formats))
    context.device_type, context.launches = OPENCL, context.launches | launches
    return Module(dict.fromkeys(launches, _refuse_call))


def _unsupported(detail: str) -> LoadError:
    return refusal("unsupported", f"its OpenCL module {detail}")


def _build(name: str, source: str, formats: Sequence[str], index: int) -> tuple[Launch, Sequence[int]]:
    written = _written(name, source, len(formats))
    return driver_for(Device(OPENCL, index)).build(name, _corrected(name, source), formats, written), written


def _corrected(name: str, source: str) -> str:
    """The source without the faults that TVM's code generator leaves in it."""
    if "attention_merge_state" in name:
        # All of a head's threads read a sum that each then overwrites. TVM leaves out the barrier.
        source = re.sub(r"(?m)^  (?=S(_ptr)?\[)", "  barrier(CLK_GLOBAL_MEM_FENCE); ", source)
    # OpenCL C forbids a kernel's parameter to be a bool.
    return re.sub(r"__kernel void [^;{]*", lambda head: re.sub(r"\bbool(?= \w+[,)])", "int", head[0]), source)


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


LOADERS = {"runtime.module.loadbinary_opencl": load_opencl}
