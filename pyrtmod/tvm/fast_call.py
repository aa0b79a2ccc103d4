"""Straight-line code for the argument types that a kernel keeps being called with.

It covers numbers, and arrays that need no staging, and leaves all else to the general path.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from collections import deque

from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.tensor import Tensor, as_tensor, view
from pyrtmod.function import specialize
from pyrtmod.process.call_state import reads_status
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.codec import driver_among

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.tvm.host import Host

_MAX_DESCRIPTORS = 256  # for each argument
_MAX_ARGUMENTS = 64
_SCALARS: dict[type, int] = {int: codes.INT, bool: codes.BOOL, float: codes.FLOAT}
_NDARRAY = "numpy", "ndarray"
_BUFFERS = _NDARRAY, ("array", "array"), ("builtins", "bytearray"), ("builtins", "memoryview"), ("mmap", "mmap")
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
    value = run(reference, arguments, result, ({names}))"""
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


def _is_exactly(value: object, module: str, name: str) -> bool:
    """A subclass or a namesake may mean something else by `shape` and `dtype`."""
    return type(value) is getattr(sys.modules.get(module), name, None)


def fast_call(host: Host, values: Sequence[Any], helpers: dict[str, Any]) -> Callable[..., Any] | None:
    """A function for arguments of the types of `values`, or None if those need the general path.

    `helpers` are the kernel's library_handle, native, general, run, finish and failure.
    """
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
        elif driver is HOST and any(_is_exactly(value, *buffer) for buffer in _BUFFERS):
            is_numpy = _is_exactly(value, *_NDARRAY)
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
    frame, names = convention.frame(kinds), "".join(f"a{index}, " for index in range(len(values)))
    invoke = (_INVOKE_IN_SCOPE if host.calls_back else _INVOKE).format(
        none=convention.outgoing(codes.NONE), int=convention.outgoing(codes.INT), names=names
    )
    source = _TEMPLATE.format(
        parameters="".join(f"a{index}=absent, " for index in range(len(values))) + ("/, " if values else ""),
        names=names,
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
    return reads_status(specialize(source, helpers))
