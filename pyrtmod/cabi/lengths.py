"""Hold a call's buffers to the lengths that its prototype names, as in `buffer[n]`."""

from __future__ import annotations

import re

from pyrtmod.cabi.types import Pointer
from pyrtmod.cabi.types.numbers import Character
from pyrtmod.errors import plural

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from pyrtmod.cabi.declaration import Declaration
    from pyrtmod.cabi.types.pointers import Memory

# No notation tells strncmp's limit from write's length, but C's naming convention does.
_STOPS_AT_NUL = r"(?i)(str|stp|wcs|wcp|mbs)n|^_*mbr?(len|to)|wcswidth"


def require_lengths(
    declaration: Declaration, values: Sequence[Any], memories: Mapping[int, Memory]
) -> None:
    """Refuse a call whose counts go beyond the `memories` of its pointers, by position."""
    for position, parameter in enumerate(declaration.signature.parameters):
        pointer, memory = parameter.type, memories.get(position)
        if not parameter.counted_by or memory is None or memory.room is None:
            continue
        assert isinstance(pointer, Pointer)
        count = declaration.signature.count_for(position, values)
        available = memory.room // (pointer.element_size or 1)
        if count * pointer.element_size <= memory.room:
            continue
        advice = ""
        if pointer.const and isinstance(pointer.target, Character):
            has_hidden_nul = pointer.element_size == 1 and _is_followed_by_nul(memory)
            if has_hidden_nul and count == available + 1:
                continue
            if has_hidden_nul or _holds_nul(pointer.target, memory.address, available):
                if re.search(_STOPS_AT_NUL, declaration.name):
                    continue
                advice = f"; if C stops at the NUL, declare it as {pointer}"
        room = plural(available, "byte" if pointer.element_size == 1 else "element")
        raise ValueError(
            f"{declaration.label(position)}: the length is given as {count}, but there is only "
            f"room for {room}{advice}"
        )


def _is_followed_by_nul(memory: Memory) -> bool:
    owner = memory.owner.obj if isinstance(memory.owner, memoryview) else memory.owner
    return isinstance(owner, (bytes, bytearray)) and len(owner) == memory.size


def _holds_nul(character: Character, address: int, count: int) -> bool:
    return not all((character.ctype * count).from_address(address))
