"""Convert and check the arguments of one call, whatever they are."""

from __future__ import annotations

import ctypes

from pyrtmod.arrays.tensor import lend
from pyrtmod.cabi.ffi.memory import Memory, has_nul, terminated_copy
from pyrtmod.cabi.ffi.pointers import PointerConversion
from pyrtmod.cabi.ffi.registers import halves_of, record_in_last_register
from pyrtmod.cabi.ffi.text import CString, kept_copy
from pyrtmod.cabi.ffi.variadic import as_expected, promoted, refuse_variable_to_fill, with_other_sign
from pyrtmod.errors import ARGUMENT_ERRORS, in_context, plural
from pyrtmod.function import Function
from pyrtmod.resources.handle import Handle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from pyrtmod.cabi.ffi.conversion import Conversion
    from pyrtmod.cabi.ffi.formats import Expected
    from pyrtmod.cabi.ffi.prototypes import Prototype


class Arguments:
    """`converted` is what ctypes gets. `memories` has, by position, what each pointer points to.

    `taken` has the values, with what `_as_parameter_` gave in place of an object that has that.
    Arguments that `are_kept`, for a bound call, must not be copies.
    """

    def __init__(self, prototype: Prototype, values: Sequence[Any], are_kept: bool = False) -> None:
        prototype.require_count(values)
        self._prototype = prototype
        self._values = values  # one may own what its `_as_parameter_` points to
        self._are_kept = are_kept
        self._expected: Mapping[int, Expected] = {}
        self.taken: list[Any] = []
        self.conversions: list[Conversion] = []
        self.converted: list[Any] = []
        self.memories: dict[int, Memory] = {}
        fixed = len(prototype.parameters)
        self._for_each(range(fixed), self._add_fixed)
        self._for_each(list(self.memories), self._check_fixed)
        if prototype.signature.variadic:
            self._expected = self._read_format()
            self._for_each(range(fixed, len(values)), self._add_extra)
            self._require_sentinel()

    def _for_each(self, positions: Sequence[int], step: Callable[[int, Any], None]) -> None:
        try:
            for position in positions:
                self._take(position, self._values[position], step)
        except ARGUMENT_ERRORS as error:
            expected = self._expected.get(position)
            raise in_context(error, self._prototype.label(position, expected.directive if expected else "")) from None

    def _take(self, position: int, value: Any, step: Callable[[int, Any], None]) -> None:
        try:
            return step(position, value)
        except TypeError:
            # Ours have that for ctypes' sake, and it would get them past the check of their type.
            if isinstance(value, (Handle, Function, CString)) or not hasattr(value, "_as_parameter_"):
                raise
        return self._take(position, value._as_parameter_, step)

    def _add(self, conversion: Conversion, value: Any) -> None:
        if isinstance(conversion, PointerConversion):
            memory = self.memories[len(self.converted)] = conversion.memory_of(value)
            self.converted.append(ctypes.c_void_p(memory.address))
        else:
            self.converted.append(conversion.to_c(value))
        self.conversions.append(conversion)
        self.taken.append(value)

    def _add_fixed(self, position: int, value: Any) -> None:
        self._add(self._prototype.conversions.parameters[position], value)

    def _check_fixed(self, position: int, value: Any) -> None:
        prototype, memory = self._prototype, self.memories[position]
        if not memory.address and position in prototype.signature.nonnull:
            raise ValueError("it must not be NULL")
        prototype.require_length(position, memory, self.taken)
        if not memory.is_terminated and prototype.is_read_to_nul(position, memory, self.taken, self._can_copy(memory)):
            self._terminate(position)

    def _can_copy(self, memory: Memory) -> bool:
        return not self._are_kept and memory.handle is None

    def _terminate(self, position: int) -> None:
        """A slice of a buffer has no NUL after it, so C gets a copy that has."""
        memory, pointer = self.memories[position], self.conversions[position]
        assert isinstance(pointer, PointerConversion)
        if has_nul(memory, pointer.element_size):
            return
        if not self._can_copy(memory):
            raise ValueError("the buffer has no NUL, so C would read past its end")
        address, _ = kept_copy(self.taken[position], terminated_copy(memory, pointer.element_size))
        self.converted[position] = ctypes.c_void_p(address)

    # The arguments for `...`

    def _read_format(self) -> Mapping[int, Expected]:
        """What it asks for, by position among all the arguments."""
        archetype, position = self._prototype.signature.format or ("", 0)
        pointer = self.conversions[position] if "printf" in archetype or "scanf" in archetype else None
        if not (isinstance(pointer, PointerConversion) and self.converted[position]):
            return {}
        from pyrtmod.cabi.ffi.formats import expected_by

        text = self.converted[position]
        format = ctypes.wstring_at(text) if pointer.element_size > 1 else ctypes.string_at(text).decode("latin-1")
        expected, fixed = expected_by(archetype, format), len(self.converted)
        if (needed := max(expected, default=-1) + 1) > len(self._values) - fixed:
            raise TypeError(
                f"{self._prototype.name}(): the format asks for {plural(needed, 'argument')}, "
                f"not {len(self._values) - fixed}"
            )
        return {fixed + index: argument for index, argument in expected.items()}

    def _add_extra(self, position: int, value: Any) -> None:
        if (expected := self._expected.get(position)) is not None:
            self._add_expected(position, expected, value)
            return
        if position != self._sentinel_position():
            is_alone = len(self._values) == len(self._prototype.parameters) + 1
            refuse_variable_to_fill(self._prototype.name, value, is_alone)
        type, value = promoted(value)
        conversion = self._prototype.conversions.conversion_of(type)
        if reason := conversion.why_not_passable():
            raise TypeError(reason)
        self._add(conversion, value)

    def _add_expected(self, position: int, expected: Expected, value: Any) -> None:
        conversion_of = self._prototype.conversions.conversion_of
        type, value = as_expected(expected, value)
        try:
            self._add(conversion_of(type), value)
        except TypeError as error:
            if not (expected.either_sign and expected.length):
                raise
            try:
                self._add(conversion_of(with_other_sign(type)), value)
            except TypeError:
                raise error from None
        if isinstance(pointer := self.conversions[position], PointerConversion):
            room = self.memories[position].room
            if room is not None and (count := room // pointer.element_size) < expected.length:
                raise ValueError(f"C may write {plural(expected.length, 'element')}, but there is room for {count}")
            may_be_overrun = not expected.is_limited or self._can_copy(self.memories[position])
            if pointer.type.is_text and pointer.type.const and may_be_overrun:
                self._terminate(position)

    def has_targets_of_format(self) -> bool:
        """Whether the format has C write through any of them."""
        return any(expected.length for expected in self._expected.values())

    def _sentinel_position(self) -> int | None:
        after = self._prototype.signature.sentinel
        return None if after is None else len(self._values) - 1 - after

    def _require_sentinel(self) -> None:
        """As in gcc, the NULL may stand for the last fixed parameter."""
        position = self._sentinel_position()
        if position is not None and (position < 0 or self.converted[position]):
            raise TypeError(f"{self._prototype.name}() needs None to end its list of arguments")

    def for_ctypes(self) -> list[Any]:
        """The converted ones as libffi needs them, for one call: each managed tensor is lent anew."""
        converted, types = list(self.converted), [conversion.type for conversion in self.conversions]
        for position, memory in self.memories.items():
            if memory.loan:
                converted[position] = ctypes.c_void_p(lend(*memory.loan).address)
        if (split := record_in_last_register(types, self._prototype.result)) is not None:
            converted[split : split + 1] = halves_of(types[split], converted[split])
        return converted
