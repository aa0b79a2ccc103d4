"""One variant of a macro as a Python function of Python objects.

Unlike an inline function, a macro calls the module's checked functions, and hands them its arguments as they
are. So a call through a macro is checked and converted just as a direct one is.
"""

from __future__ import annotations

import ctypes

from pyrtmod.cabi.constants import literal_in, python_constant
from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.semantics.atomics import LIBATOMIC
from pyrtmod.cabi.semantics.builtins import POINTERS_WRITTEN
from pyrtmod.cabi.semantics.operations import address_of, value_of
from pyrtmod.cabi.semantics.statements import Analyzer
from pyrtmod.cabi.semantics.typed import (
    Address,
    Argument,
    Builtin,
    Call,
    Choice,
    Constant,
    Convert,
    Dereference,
    Place,
    Steps,
    Text,
    Typed,
    Variable,
)
from pyrtmod.cabi.translate import boundary, memory
from pyrtmod.cabi.translate.arguments import Meaning, room_in
from pyrtmod.cabi.translate.emitter import Emitter, called_export, root_of
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.pointers import Array, Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Bool, Number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Sequence
    from typing import Any

    from pyrtmod.cabi.translate.callees import Callees


class Forwarded(Typed):
    """An argument of the macro that goes straight to a function. With `by_reference`, its address does."""

    def __init__(self, type: CType, position: int, by_reference: bool = False) -> None:
        self.type = type
        self.position = position
        self.by_reference = by_reference


class MacroAnalyzer(Analyzer):
    """It refuses some of what C only warns of, since that shows that an argument has another meaning."""

    def binary(self, symbol: str, left: Typed, right: Typed) -> Typed:
        is_pointer = isinstance(right.type, (Pointer, Array))
        if symbol == "=" and is_pointer and isinstance(left.type, Number) and not isinstance(left.type, Bool):
            raise ValueError(f"it assigns {right.type} to {left.type}")
        return super().binary(symbol, left, right)

    def passed(self, argument: Typed, type: CType | None) -> Typed:
        source = argument.address if isinstance(argument, Dereference) else argument
        while isinstance(source, Convert) and _point_alike(source.type, source.operand.type):
            source = source.operand  # &x
        if isinstance(source, Argument) and (source.is_storage or not isinstance(argument, Dereference)):
            is_taken = source is not argument and not isinstance(argument, Dereference)
            if source.type is argument.type or source.is_storage:
                return Forwarded(type or value_of(argument).type, source.position, is_taken)
        if isinstance(type, Pointer) and isinstance(argument.type, Number) and not isinstance(argument, Constant):
            raise ValueError(f"it passes {argument.type} for {type}")
        return super().passed(argument, type)


def _point_alike(first: CType, second: CType) -> bool:
    """Whether both point to the very same type."""
    return isinstance(first, Pointer) and isinstance(second, Pointer) and first.target is second.target


class MacroEmitter(Emitter):
    """The function takes first what to call for arguments of other meanings, and then the macro's own."""

    def __init__(self, callees: Callees, owner: Hashable, meanings: Sequence[Meaning], is_start: bool = False) -> None:
        super().__init__(callees.linker, owner, is_start)
        self._callees = callees
        self._meanings = meanings
        self._arguments = [f"a{position}" for position in range(len(meanings))]
        self._raw: dict[tuple[int, str], str] = {}  # the names of their raw values, by type
        self._results: list[str] = []  # the names of what functions gave, which may own memory
        self._written: set[int] = set()  # the positions of the arguments that it writes through
        self._holders: set[str] = set()  # the arguments in which it stores pointers, and "None" for other places
        self._kept = ""  # the name of a list of what converting has made

    def function(self, node: Typed, is_raw: bool = False) -> Callable[..., Any]:
        result = self.value(node) if is_raw else self._result(node)
        self.source.lines.append(f"return {result}")
        for position, meaning in enumerate(self._meanings):
            if meaning.is_to_fill and position not in self._written:
                raise ValueError(f"it does not fill argument {position + 1}")
        if self.callers_buffers and self._holders:
            buffers, holders = (f"({', '.join(names)},)" for names in (self.callers_buffers, sorted(self._holders)))
            self.source.prologue.append(self.source.call(memory.outlive_call, buffers, holders))
        named = zip(self._meanings, self._arguments, strict=True)
        if guards := [meaning.guard.format(name) for meaning, name in named if meaning.guard]:
            fall_back = f"if otherwise and not ({' and '.join(guards)}): return otherwise({', '.join(self._arguments)})"
            self.source.prologue.insert(0, fall_back)
        return self.source.function(["otherwise", *self._arguments])

    # From Python objects to raw values

    def value(self, node: Typed) -> str:
        if isinstance(node, Builtin) and node.function in POINTERS_WRITTEN:
            return self._on_memory(node)
        if not isinstance(node, Argument):
            return super().value(node)
        name, key = self._arguments[node.position], (node.position, node.type.name)
        if isinstance(node.type, Number) and not self._meanings[node.position].is_character:
            return name
        if key not in self._raw:
            if node.is_storage or isinstance(node.type, Number):
                text = self.source.call(ctypes.addressof if node.is_storage else ord, name)
            else:
                text = self._to_raw(node.type, name)
            self._raw[key] = self.source.saved_first(text)
        return self._raw[key]

    def _to_raw(self, type: CType, name: str) -> str:
        self._kept = self._kept or self.source.saved_first("[]")
        return self.source.call(boundary.raw_converter(type, self._callees.linker.library_handle), name, self._kept)

    def converted(self, node: Convert) -> str:
        operand = node.operand
        if isinstance(operand, Argument) and isinstance(node.type, Pointer):
            if self._meanings[operand.position].is_character:
                raise ValueError("it takes a character for a pointer")
        elif isinstance(operand, Argument) and isinstance(operand.type, Pointer) and not isinstance(node.type, Bool):
            if node.type.size < operand.type.size:
                raise ValueError(f"it takes argument {operand.position + 1}, which is a pointer, for {node.type}")
        return super().converted(node)

    def reached(self, place: Place, is_written: bool) -> str:
        address = super().reached(place, is_written)
        root = root_of(place) if isinstance(place, Dereference) else place
        target = root.place if isinstance(root, Address) else root
        if is_written and place.type.holds_pointers() and not isinstance(target, (Variable, Steps)):
            self._holders.add(self._arguments[root.position] if isinstance(root, Argument) else "None")
        is_bit_field = isinstance(place, Dereference) and place.width
        return self._within(root, address, "1" if is_bit_field else str(place.type.size), is_written)

    def _within(self, root: Typed, address: str, size: str, is_written: bool) -> str:
        """`address`, checked against what is known of the argument that it is reached from, if it is."""
        if not (isinstance(root, Argument) and isinstance(root.type, Pointer)):
            return address
        if is_written and root.type.const:
            raise ValueError(f"it writes to argument {root.position + 1}, which is read-only")
        if is_written:
            self._written.add(root.position)
        if not self._meanings[root.position].is_bounded:
            return address
        element_size = root.type.target.size if root.type.target.has_size else 1
        room = self.source.call(room_in, self._arguments[root.position], str(element_size))
        return self.source.call(memory.within, address, size, self.value(root), room)

    def _on_memory(self, node: Builtin) -> str:
        """`__builtin_memcpy` or its like."""
        values = [self.source.saved(self.value(argument)) for argument in node.arguments]
        for position, is_written in enumerate(POINTERS_WRITTEN[node.function]):
            root = root_of(Dereference(VOID, False, node.arguments[position]))
            if is_written and isinstance(root, Address) and isinstance(root.place, Text):
                raise ValueError("it writes to a string literal")
            values[position] = self._within(root, values[position], values[-1], is_written)
        return self.source.saved(self.source.call(node.function, *values))

    # Calls

    def call(self, node: Call) -> str:
        if _is_of_libatomic(node):
            return super().call(node)
        result = self._checked_call(node)
        if isinstance(node.type, Number) or node.type is VOID:
            return result
        return self.source.saved(self.source.call(boundary.raw_result, result))

    def _checked_call(self, node: Call) -> str:
        source = self.source
        if export := called_export(node):
            function = source.name_of(self._callees.named(export))
        else:
            pointer = self._callees.of_type(node.signature)
            function = source.call(pointer, self.followed(node.function))
        count = len(node.signature.parameters)
        arguments = [self._passed(argument, position >= count) for position, argument in enumerate(node.arguments)]
        result = source.new_name()
        if not isinstance(node.type, Number) and node.type is not VOID:
            source.prologue.append(f"{result} = None")  # for the branches that do not call
            self._results.append(result)
        source.lines.append(f"{result} = {function}({', '.join(arguments)})")
        return result

    def _passed(self, node: Typed, is_extra: bool) -> str:
        if isinstance(node, Forwarded):
            name = self._arguments[node.position]
            return self.source.call(ctypes.byref, name) if node.by_reference else name
        if isinstance(node.type, Record):
            return self.source.call(conversion_of(node.type).cls.from_buffer_copy, self.value(node))
        if not isinstance(node.type, Pointer):
            return self.value(node)
        if (text := literal_in(node)) and (node.type.const or is_extra) and node.type.target.is_byte:
            return self.source.name_of(memory.lasting(bytes(text.codes)))
        address = self.value(node)
        return self.source.call(ctypes.c_void_p, address) if is_extra else f"({address} or None)"

    # From raw values to Python objects

    def _result(self, node: Typed) -> str:
        source, type = self.source, node.type
        if isinstance(node, (Choice, Steps)) and type is not VOID:
            return self.either(node, self._result)
        if isinstance(node, Constant) or literal_in(value_of(node)):
            return source.name_of(python_constant(node))
        if isinstance(node, Argument) and (node.adapts or not self._meanings[node.position].is_character):
            return self._arguments[node.position]
        if isinstance(node, Call) and not _is_of_libatomic(node):
            result = self._checked_call(node)
            return (
                source.call(boundary.owning, result, self._owners())
                if self.buffers and type.holds_pointers()
                else result
            )
        if isinstance(node, Place) and isinstance(type, Record):  # as a field is, it is a view
            return f"{self._result(address_of(node))}.contents"
        if isinstance(node, Place) and (isinstance(type, Array) or type.is_function):
            return self._result(value_of(node))
        raw = self.value(node)
        if type is VOID or isinstance(type, Number):
            return source.call(bool, raw) if isinstance(type, Bool) else raw
        read = boundary.raw_reader(type, self._callees.linker.library_handle, is_result=_comes_from_call(node))
        return source.call(boundary.owning, source.call(read, raw), self._owners())

    def _owners(self) -> str:
        """A tuple of all that a resulting pointer may point into."""
        names = filter(None, (*self._arguments, *self._results, *self.buffers, self._kept))
        return f"({''.join(f'{name}, ' for name in names)})"


def _is_of_libatomic(call: Call) -> bool:
    export = called_export(call)
    return export is not None and export.source is LIBATOMIC


def _comes_from_call(node: Typed) -> bool:
    """Or is const text. Any other `char *` may hold binary data, and so stays a pointer."""
    is_const = isinstance(node.type, Pointer) and node.type.const
    while isinstance(node, Convert):
        node = node.operand
    return is_const or (isinstance(node, Call) and isinstance(node.type, Pointer) and node.type.is_text)
