"""What translated code calls to reach C's memory."""

from __future__ import annotations

import ctypes
import functools
import sys

from pyrtmod.cabi.semantics.builtins import not_null
from pyrtmod.cabi.types.base import CType
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.scalars import Float, Integer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MAX_SIZE = 1 << 30  # of one variable
ALLOCATOR_ALIGNMENT = ctypes.sizeof(ctypes.c_void_p)  # of a ctypes object
_INTEGERS: dict[tuple[int, bool], Any] = {
    (1, True): ctypes.c_int8, (2, True): ctypes.c_int16, (4, True): ctypes.c_int32, (8, True): ctypes.c_int64,
    (1, False): ctypes.c_uint8, (2, False): ctypes.c_uint16, (4, False): ctypes.c_uint32, (8, False): ctypes.c_uint64,
}  # fmt: skip
# C may point to these for as long as the library is mapped, which can be for good.
_static_storage: list[Any] = []


def scalar_class(type: CType) -> Any:
    """The ctypes class whose `value` is the raw value of that type, or None."""
    if isinstance(type, Integer):
        return _INTEGERS.get((type.size, type.is_signed))
    if isinstance(type, Float):
        return {4: ctypes.c_float, 8: ctypes.c_double}.get(type.size, ctypes.c_longdouble)
    return ctypes.c_size_t if isinstance(type, Pointer) else None


def buffer_class(size: int) -> Any:
    if size > MAX_SIZE:
        raise ValueError(f"it has an object beyond the limit of {MAX_SIZE} bytes")
    return ctypes.c_char * size


def static_address(size: int, alignment: int) -> int:
    """That of zeroed memory which is never freed."""
    buffer = buffer_class(size + alignment)()
    _static_storage.append(buffer)
    return ctypes.addressof(buffer) + -ctypes.addressof(buffer) % alignment


def allocate(size: int, blocks: list[Any]) -> int:
    """For `alloca`: the address of memory that lasts as long as `blocks`."""
    blocks.append((ctypes.c_longdouble * (size // ctypes.sizeof(ctypes.c_longdouble) + 1))())
    return ctypes.addressof(blocks[-1])


@functools.cache
def literal_address(content: bytes) -> int:
    address = static_address(len(content), ALLOCATOR_ALIGNMENT)
    ctypes.memmove(address, content, len(content))
    return address


@functools.cache
def lasting(text: bytes) -> bytes:
    """An equal string that is never freed, since C may keep the address of a literal."""
    return text


def outlive_call(buffers: tuple[Any, ...], holders: tuple[Any, ...]) -> None:
    """Keep a macro's memory for as long as the objects in which it stores pointers, or else for good."""
    for holder in holders:
        owner = getattr(holder, "_obj", holder)  # of byref()
        is_known = getattr(type(owner), "_b_needsfree_", None) and owner._b_needsfree_
        (vars(owner).setdefault("__macro_memory__", []) if is_known else _static_storage).append(buffers)


def null() -> int:
    return not_null(0)


def within(address: int, size: int, start: int, room: int) -> int:
    """`address`, if `size` bytes there are among the `room` bytes from `start`."""
    if not 0 <= address - start <= room - size:
        raise IndexError(f"{size} byte(s) at offset {address - start} are outside an argument of {room} bytes")
    return address


def bit_field(shift: int, width: int, is_signed: bool) -> tuple[Callable[[int], int], Callable[[int, int], None]]:
    """The functions that read and write such a field at an address."""
    size, mask, sign = (shift + width + 7) // 8, (1 << width) - 1, 1 << width - 1 if is_signed else 0
    at = buffer_class(size).from_address
    if sys.byteorder == "big":  # where bits are counted from the most significant one
        shift = 8 * size - shift - width

    def load(address: int) -> int:
        return (int.from_bytes(at(address).raw, sys.byteorder) >> shift & mask ^ sign) - sign

    def store(address: int, value: int) -> None:
        others = int.from_bytes(at(address).raw, sys.byteorder) & ~(mask << shift)
        at(address).raw = (others | (value & mask) << shift).to_bytes(size, sys.byteorder)

    return load, store
