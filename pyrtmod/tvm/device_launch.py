"""Serve the calls by which a library's host code chooses a device and launches a kernel on it."""

from __future__ import annotations

import struct
from _thread import _local
from collections.abc import Callable, Sequence
from ctypes import c_char, c_int
from functools import cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from pyrtmod.errors import CallError
from pyrtmod.process.call_state import thread
from pyrtmod.tvm.device_workspace import mirrors

if TYPE_CHECKING:
    from pyrtmod.arrays.driver import Launch

    Log = list[tuple[Launch, tuple[Any, ...], object]]  # each launch, its words, and the call that made it

AXES = [f"{level}Idx.{axis}" for level in ("block", "thread") for axis in "xyz"]
_SECOND_WORD = 24  # where the value of a call's second argument lies; each is a code and a word


class _Current(_local):
    index = 0  # of the device that this thread's host code has chosen
    log: Log | None = None  # while its launches are being recorded


current = _Current()


def set_device(arguments: int, count: int) -> None:
    """`__tvm_set_device`, which is given a type and an index."""
    current.index = c_int.from_address(arguments + _SECOND_WORD).value


def launcher(
    name: str, formats: Sequence[str], tags: Sequence[str], build: Callable[[int], tuple[Launch, Sequence[int]]]
) -> Callable[[int, int], None]:
    """What takes the native arguments: the kernel's own, in these `struct` formats, and an extent for each tag.

    `build` gives the kernel's launch on the device of a number, and the parameters that it may write to.
    """
    arity, built_for = len(formats), cache(build)
    # Each is a code and a word, in which a narrow int comes first and a float is a double.
    given = [each.replace("f", "d") for each in formats] + ["q"] * len(tags)
    layout = struct.Struct("".join(f"8x{each}0Q" for each in given))
    unpack, at_address, expected = layout.unpack, (c_char * layout.size).from_address, len(given)
    grid_of = itemgetter(*(arity + tags.index(axis) if axis in tags else -1 for axis in AXES))

    def launch_for_library(arguments: int, count: int) -> None:
        if count != expected:
            raise CallError(f"the library gives {name} {count} arguments, not {expected}")
        values = (*unpack(at_address(arguments)), 1)  # an axis without a tag gets the 1
        x, y, z, width, height, depth = grid_of(values)
        if x <= 0 or y <= 0 or z <= 0 or width <= 0 or height <= 0 or depth <= 0:
            return
        launch, written = built_for(current.index)
        extents = x * width, y * height, z * depth, width, height, depth
        words = extents + values[:arity]
        if mirrors:
            _launch_with_mirrors(launch, extents, list(values[:arity]), formats, written)
        else:
            launch(words)
        if (log := current.log) is not None:
            log.append((launch, words, thread.scope))

    return launch_for_library


def _launch_with_mirrors(
    launch: Launch, extents: tuple[int, ...], arguments: list[Any], formats: Sequence[str], written: Sequence[int]
) -> None:
    used = {i: mirrors[word] for i, word in enumerate(arguments) if formats[i] == "Q" and word in mirrors}
    for index, mirror in used.items():
        arguments[index] = mirror.before_launch(may_write=index in written)
    launch((*extents, *arguments))
    for index in used.keys() & written:
        used[index].after_write()
