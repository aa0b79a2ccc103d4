"""One C function by name and type, and the checks that its arguments must pass together."""

from __future__ import annotations

from pyrtmod.cabi.ffi.contracts import with_known_attributes
from pyrtmod.cabi.ffi.lengths import evident_length, is_length_of_another, is_start_of_range, may_limit_text
from pyrtmod.cabi.ffi.memory import Memory, has_nul
from pyrtmod.cabi.ffi.pointer_objects import MAX_ADDRESS
from pyrtmod.cabi.ffi.pointers import PointerConversion
from pyrtmod.cabi.types.functions import Signature
from pyrtmod.cabi.types.pointers import Array
from pyrtmod.errors import plural

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pyrtmod.cabi.ffi.conversion import ConversionOf
    from pyrtmod.cabi.ffi.signatures import SignatureConversion


class Length:
    """A pointer needs `elements` of `element_size` bytes, times the arguments at the positions `factors`."""

    def __init__(self, elements: int, element_size: int, factors: Sequence[int] = (), is_guess: bool = False) -> None:
        self.elements = elements
        self.element_size = element_size
        self.factors = factors
        self.is_guess = is_guess  # made from the names of the parameters


class Prototype:
    """With `errno`, that is zeroed before each call. `release` names what frees the result."""

    release: str | None = None
    errno = False

    def __init__(self, name: str, signature: Signature, conversion_of: ConversionOf, doc: str = "") -> None:
        """Raises ValueError, with the reason, if such a function cannot be called."""
        self.name = self.symbol = name
        self.doc = doc or signature.name
        self.signature = signature = with_known_attributes(name, signature)
        self.conversions: SignatureConversion = conversion_of(signature)
        if reason := self.conversions.why_not_callable():
            raise ValueError(reason)
        self.result = signature.result.type
        self.parameters = [parameter.type for parameter in signature.parameters]
        self.lengths = {
            position: length
            for position, conversion in enumerate(self.conversions.parameters)
            if isinstance(conversion, PointerConversion) and (length := self._length_of(position, conversion))
        }

    def _length_of(self, position: int, pointer: PointerConversion) -> Length | None:
        parameter = self.signature.parameters[position]
        if parameter.length:
            elements, row = parameter.length, pointer.type.target
            while isinstance(row, Array):
                elements, row = elements * (row.length or 1), row.element
            return Length(elements, pointer.element_size, parameter.counted_by)
        factors = evident_length(self.name, self.signature, position)
        return Length(1, 1, factors, is_guess=True) if factors else None

    def help(self) -> str:
        """Its `doc`, and the comment that its header has for it."""
        return self.doc

    def label(self, position: int, directive: str = "") -> str:
        """What errors call an argument. One for `...` may have the `directive` of a format."""
        detail = directive
        if position < len(self.parameters):
            parameter = self.signature.parameters[position]
            detail = f"{parameter.name}: {parameter.spelling}" if parameter.name else parameter.spelling
        return f"{self.name}() argument {position + 1}" + (f" ({detail})" if detail else "")

    def require_count(self, values: Sequence[Any]) -> None:
        count, variadic = len(self.parameters), self.signature.variadic
        if len(values) < count or (len(values) > count and not variadic):
            expected = ("at least " if variadic else "") + plural(count, "argument")
            raise TypeError(f"{self.name}() takes {expected}, not {len(values)}")

    def require_length(self, position: int, memory: Memory, values: Sequence[Any]) -> None:
        """Raises ValueError if the call would have C go beyond the `memory` of the pointer at `position`."""
        length = self.lengths.get(position)
        if length is None or memory.room is None:
            return
        count = length.elements * self.conversions.count_for(length.factors, values)
        available = memory.room // (length.element_size or 1)
        if count * length.element_size <= memory.room:
            return
        pointer, advice = self.conversions.parameters[position].type, ""
        if length.is_guess and pointer.const and memory.is_terminated and count == MAX_ADDRESS:
            return  # (size_t)-1 says "up to the NUL"
        if pointer.const and pointer.is_text:
            if memory.is_terminated and count == available + 1:
                return
            if has_nul(memory, length.element_size):
                advice = f"; if C stops at the NUL, declare it as {pointer}"
        if not length.factors:
            raise ValueError(f"expected at least {count} elements, not {available}{advice}")
        if length.is_guess:
            name = self.signature.parameters[length.factors[0]].name
            advice = f". If {name} is not its length, give mod.declare() the prototype with that name left out"
        room = plural(available, "byte" if length.element_size == 1 else "element")
        raise ValueError(f"the length is given as {count}, but there is only room for {room}{advice}")

    def is_read_to_nul(self, position: int, memory: Memory, values: Sequence[Any], in_doubt: bool) -> bool:
        """Whether C takes the pointer at `position` for a string, since nothing limits it to its `memory`.

        It gives `in_doubt` if all that would limit it may be the length of something else.
        """
        pointer = self.conversions.parameters[position]
        if not (pointer.type.const and pointer.type.is_text) or memory.room is None:
            return False
        if position in self.lengths or is_start_of_range(self.signature, position):
            return False
        limits = [
            limit
            for limit in may_limit_text(self.signature, position)
            if 0 < self.conversions.count_for([limit], values) * pointer.element_size <= memory.room
        ]
        return not limits or (in_doubt and all(is_length_of_another(self.signature, at, position) for at in limits))
