"""From the typed tree to Python.

Translated code computes with raw values: an int for an integer or an address, a float, and bytes for a
structure. A variable is one of Python's unless it needs an address. Whatever has a side effect is written as a
statement, so the text of a value is an expression without any.
"""

from __future__ import annotations

import ctypes
import sys

from pyrtmod.cabi.semantics import arithmetic
from pyrtmod.cabi.semantics.basic_types import is_atomic
from pyrtmod.cabi.semantics.builtins import not_null
from pyrtmod.cabi.semantics.operations import ADDRESS, COMPARISONS, computed_as, defined_range, is_long_double, width_of
from pyrtmod.cabi.semantics.typed import (
    Address,
    Allocate,
    Assign,
    Builtin,
    Call,
    Choice,
    Clear,
    Constant,
    Convert,
    Dereference,
    Global,
    Goto,
    Label,
    Operation,
    Place,
    Refusal,
    Return,
    Steps,
    Text,
    Typed,
    Variable,
)
from pyrtmod.cabi.translate import memory
from pyrtmod.cabi.translate.source import PythonSource
from pyrtmod.cabi.types.base import VOID
from pyrtmod.cabi.types.pointers import Array, Pointer
from pyrtmod.cabi.types.records import Record
from pyrtmod.cabi.types.scalars import Bool, Float, Integer
from pyrtmod.cabi.types.standard import FLOAT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Hashable
    from typing import Any, Protocol

    from pyrtmod.cabi.symbol_table import Export
    from pyrtmod.cabi.types.functions import Signature

    class Linker(Protocol):
        """Finds what lies outside of the code. Its methods raise ValueError."""

        def address_of(self, export: Export) -> int: ...
        def raw_function(self, export: Export) -> Callable[..., Any]: ...
        def raw_functions_of_type(self, signature: Signature) -> Callable[[int], Callable[..., Any]]: ...
        def static_address(self, owner: Hashable, variable: Variable) -> int: ...


_LONGEST_EXPRESSION = 400  # characters; Python refuses one that nests 200 deep
# What `errno` calls, by C library. ctypes keeps the value of the last call in a place of its own.
_ERRNO_FUNCTIONS = ("__errno_location", "__error", "__errno", "_errno")


class Emitter:
    """Writes one function into `source`. Its methods raise ValueError for what cannot be translated.

    The function's static variables belong to `owner`. If it `is_start`, it initializes a static variable,
    and then its compound literals are static too.
    """

    def __init__(self, linker: Linker, owner: Hashable, is_start: bool = False) -> None:
        self.source = PythonSource()
        self.buffers: list[str] = []  # the names of the memory of its variables
        self.callers_buffers: list[str] = []  # those of them that C would put in the frame of a macro's user
        self._linker = linker
        self._owner = owner
        self._is_start = is_start
        self._names: dict[Variable, str] = {}  # of each variable, or of its address if it is in memory

    def parameter(self, variable: Variable) -> str:
        """The name under which the function takes it."""
        name = self.source.new_name()
        if _is_in_memory(variable):
            self._store(variable, name)
        else:
            self._names[variable] = name
        return name

    def place_at(self, variable: Variable, address: int) -> None:
        variable.is_addressed = True
        self._names[variable] = self.source.number(address)

    # Statements

    def effect(self, node: Typed) -> None:
        """Write what evaluating it does, where its value is not wanted."""
        source = self.source
        match node:
            case Steps():
                for step in node.steps:
                    self.effect(step)
            case Choice():
                self._if(node)
            case Assign():
                self._store(node.place, self.value(node.value))
            case Clear():
                source.lines.append(
                    source.call(ctypes.memset, self._address(node.place), "0", str(node.place.type.size))
                )
            case Label():
                source.lines += [node] if node.jumps else []
            case Goto():
                source.jump(node.label)
            case Return():
                source.lines.append(f"return {self.value(node.value)}")
            case Convert():
                self.effect(node.operand)
            case Dereference():
                self.effect(node.address)
            case Constant() | Place():
                pass
            case _:
                if not (text := self.value(node)).isidentifier():
                    source.lines.append(text)  # which may raise

    def _if(self, node: Choice) -> None:
        if isinstance(node.condition, Constant):
            taken, other = (node.yes, node.no) if node.condition.value else (node.no, node.yes)
            if not _can_be_entered(other):
                self.effect(taken)
                return
        condition = self._condition(node.condition)
        with self.source.aside() as yes:
            self.effect(node.yes)
        with self.source.aside() as no:
            self.effect(node.no)
        self.source.branch(condition, yes, no)

    # Values

    def value(self, node: Typed) -> str:
        """Python's expression for its raw value."""
        if _needs_long_double(node):
            raise ValueError("it computes with long double, which Python cannot do exactly")
        text = self._value(node)
        return self.source.saved(text) if len(text) > _LONGEST_EXPRESSION else text

    def _value(self, node: Typed) -> str:
        match node:
            case Constant():
                return self.source.number(node.value)
            case Place():
                return self._load(node)
            case Convert():
                return self.converted(node)
            case Operation():
                return self._operation(node)
            case Address():
                return self._address(node.place)
            case Call():
                return self.call(node)
            case Allocate():
                self.buffers.append(blocks := self.source.saved_first("[]"))
                self.callers_buffers.append(blocks)
                return self.source.saved(self.source.call(memory.allocate, self.value(node.size), blocks))
            case Builtin():
                return self.source.saved(self.source.call(node.function, *map(self.value, node.arguments)))
            case Refusal():
                raise ValueError(node.reason)
            case Assign() if node.type is not VOID:
                self._store(node.place, value := self.source.saved(self.value(node.value)))
                return _narrowed(value, node.place)
            case Choice() | Steps() if node.type is not VOID:
                return self.either(node, self.value)
        self.effect(node)
        return "None"

    def either(self, node: Choice | Steps, text_of: Callable[[Typed], str]) -> str:
        """Follow its order of evaluation, and let `text_of` write the part that gives its value."""
        if isinstance(node, Steps):
            self.effect(Steps(*node.steps[:-1]))
            return text_of(node.steps[-1])
        condition = self._condition(node.condition)
        with self.source.aside() as yes:
            first = text_of(node.yes)
        with self.source.aside() as no:
            second = text_of(node.no)
        if not yes and not no:
            return f"({first} if {condition} else {second})"
        name = self.source.new_name()
        self.source.branch(condition, [*yes, f"{name} = {first}"], [*no, f"{name} = {second}"])
        return name

    def _condition(self, node: Typed) -> str:
        """An expression that is true if its value is not zero."""
        if not (isinstance(node, Operation) and node.operator in COMPARISONS) or _needs_long_double(node):
            return self.value(node)
        if node.operator in ("==", "!=") and isinstance(node.right, Constant) and node.right.value == 0:
            inner = self._condition(node.left)
            return inner if node.operator == "!=" else f"(not {inner})"
        return f"({self.value(node.left)} {node.operator} {self.value(node.right)})"

    def _operation(self, node: Operation) -> str:
        symbol, type, call = node.operator, node.type, self.source.call
        if symbol in COMPARISONS:
            return f"(1 if {self._condition(node)} else 0)"
        left, right = self.value(node.left), self.value(node.right)
        if isinstance(type, Float):
            text = call(arithmetic.ratio, left, right) if symbol == "/" else f"({left} {symbol} {right})"
            return call(arithmetic.single, text) if type.size == FLOAT.size else text
        integer = type if isinstance(type, Integer) else ADDRESS
        if symbol in ("/", "%"):
            if not integer.is_signed:
                return f"({left} {'//' if symbol == '/' else '%'} {right})"
            if symbol == "%":
                return call(arithmetic.remainder, left, right)
            return _wrapped(call(arithmetic.quotient, left, right), integer)
        bits = 8 * integer.size
        if symbol in ("<<", ">>") and not (isinstance(node.right, Constant) and 0 <= node.right.value < bits):
            right = f"({right} & {bits - 1})"  # C leaves a larger count undefined, and this is what processors do
        text = f"({left} {symbol} {right})"
        return text if symbol in ("&", "|", "^", ">>") else _wrapped(text, integer)

    def converted(self, node: Convert) -> str:
        text, call = self.value(node.operand), self.source.call
        old, new = (
            ADDRESS if isinstance(type, Pointer) else computed_as(type) for type in (node.operand.type, node.type)
        )
        if isinstance(new, Bool):
            return f"(1 if {text} else 0)"
        if isinstance(new, Float):
            if new.size > FLOAT.size:
                return (
                    text if isinstance(old, Float) else call(arithmetic.exactly if is_long_double(new) else float, text)
                )
            return call(arithmetic.single if isinstance(old, Float) else arithmetic.single_of_integer, text)
        if not isinstance(new, Integer):
            return text
        if isinstance(old, Float):
            return _wrapped(call(arithmetic.truncated, text, *map(str, defined_range(new))), new)
        return text if isinstance(old, Integer) and new.low <= old.low and old.high <= new.high else _wrapped(text, new)

    def call(self, node: Call) -> str:
        source = self.source
        if export := called_export(node):
            function = source.name_of(self._linker.raw_function(export))
        else:
            function = source.call(self._linker.raw_functions_of_type(node.signature), self.followed(node.function))
        if any(isinstance(extra.type, Record) for extra in node.arguments[len(node.signature.parameters) :]):
            raise ValueError("it passes a structure for `...`")
        return source.saved(f"{function}({', '.join(map(self.value, node.arguments))})")

    # Places

    def _load(self, place: Place) -> str:
        if isinstance(place, Variable) and not _is_in_memory(place):
            return self._name(place)
        if _is_errno(place):
            return self.source.saved(self.source.call(ctypes.get_errno))
        if accessors := _as_bit_field(place):
            return self.source.call(accessors[0], self.reached(place, is_written=False))
        return self._content(place, is_written=False)

    def _store(self, place: Place, value: str) -> None:
        if isinstance(place, Variable) and not _is_in_memory(place):
            line = f"{self._name(place)} = {value}"
        elif _is_errno(place):
            line = self.source.call(ctypes.set_errno, value)
        elif accessors := _as_bit_field(place):
            line = self.source.call(accessors[1], self.reached(place, is_written=True), value)
        else:
            line = f"{self._content(place, is_written=True)} = {value}"
        self.source.lines.append(line)

    def _content(self, place: Place, is_written: bool) -> str:
        address = self.reached(place, is_written)
        if isinstance(place.type, (Record, Array)):
            return f"{self.source.call(memory.buffer_class(place.type.size).from_address, address)}.raw"
        if (cls := memory.scalar_class(place.type)) is None:
            raise ValueError(place.type.why_not_passable() or f"it computes with {place.type}, which is not supported")
        return f"{self.source.call(cls.from_address, address)}.value"

    def reached(self, place: Place, is_written: bool) -> str:
        """The address at which it is read or written."""
        if is_atomic(place.type):
            raise ValueError("it uses an _Atomic object without atomic_load() or its like")
        if not isinstance(place, Dereference):
            return self._address(place)
        if place.is_swapped:
            raise ValueError("it uses a member that is stored in the other byte order")
        if is_written and isinstance(root := root_of(place), Address) and isinstance(root.place, Text):
            raise ValueError("it writes to a string literal")
        return self.followed(place.address)

    def followed(self, pointer: Typed) -> str:
        """The value of a pointer, checked before any offset is added that would hide a NULL."""
        match pointer:
            case Convert() if isinstance(pointer.operand.type, Pointer):
                return self.followed(pointer.operand)
            case Operation(operator="+"):
                return f"{self.followed(pointer.left)} + {self.value(pointer.right)}"
            case Steps():
                return self.either(pointer, self.followed)
            case Address():
                return self.value(pointer)
            case Constant():
                return self.source.call(not_null, self.value(pointer))
        return f"({self.value(pointer)} or {self.source.call(memory.null)})"

    def _address(self, place: Place) -> str:
        if isinstance(place, Dereference):
            return self.followed(place.address)
        if isinstance(place, Variable):
            return self._name(place)
        if isinstance(place, Global):
            return self.source.number(self._linker.address_of(place.export))
        assert isinstance(place, Text) and isinstance(place.type, Array)
        size = place.type.element.size
        content = b"".join(code.to_bytes(size, sys.byteorder) for code in (*place.codes, 0))
        return self.source.number(memory.literal_address(content))

    def _name(self, variable: Variable) -> str:
        if variable not in self._names:  # one without a value is 0, since Python would refuse to read it
            self._names[variable] = (
                self._allocated(variable) if _is_in_memory(variable) else self.source.saved_first("0")
            )
        return self._names[variable]

    def _allocated(self, variable: Variable) -> str:
        source, size = self.source, variable.type.size
        alignment = max(variable.alignment, variable.type.alignment)
        if variable.start:
            return source.number(self._linker.static_address(self._owner, variable))
        if self._is_start:
            return source.number(memory.static_address(size, alignment))
        spare = alignment if alignment > memory.ALLOCATOR_ALIGNMENT else 0
        self.buffers.append(buffer := source.saved_first(source.call(memory.buffer_class(size + spare))))
        if variable.is_literal:
            self.callers_buffers.append(buffer)
        address = source.call(ctypes.addressof, buffer)
        return source.saved_first(f"{address} + {spare - 1} & {-spare}" if spare else address)


def called_export(call: Call) -> Export | None:
    """The function, if it is called by its name."""
    function = call.function
    while (
        isinstance(function, Convert) and isinstance(function.type, Pointer) and function.type.target is call.signature
    ):
        function = function.operand  # as in (*f)(x)
    place = function.place if isinstance(function, Address) else None
    return place.export if isinstance(place, Global) and place.type is call.signature else None


def root_of(place: Dereference) -> Typed:
    """The pointer from which casts and offsets lead to it."""
    root = place.address
    while isinstance(root, (Convert, Operation)) and isinstance(root.type, Pointer):
        root = root.operand if isinstance(root, Convert) else root.left
    return root


def _is_in_memory(variable: Variable) -> bool:
    return variable.is_addressed or variable.start is not None or isinstance(variable.type, (Record, Array))


def _needs_long_double(node: Typed) -> bool:
    """One that holds no more than a double does can be kept in a variable, compared and passed on."""
    if isinstance(node, Operation) and is_long_double(node.left.type):
        has_literal = any(isinstance(side, Constant) and side.value % 1 for side in (node.left, node.right))
        return has_literal or node.operator not in COMPARISONS
    return is_long_double(node.type) and isinstance(node, (Call, Dereference, Global))


def _is_errno(place: Place) -> bool:
    call = place.address if isinstance(place, Dereference) else None
    export = called_export(call) if isinstance(call, Call) else None
    return export is not None and export.symbol in _ERRNO_FUNCTIONS


def _as_bit_field(place: Place) -> tuple[Callable[[int], int], Callable[[int, int], None]] | None:
    """The accessors of a bit-field, or of an integer that is too wide for ctypes."""
    type = computed_as(place.type)
    if isinstance(type, Integer) and isinstance(place, Dereference) and place.width:
        return memory.bit_field(place.shift, place.width, type.is_signed)
    if isinstance(type, Integer) and memory.scalar_class(type) is None:
        return memory.bit_field(0, 8 * type.size, type.is_signed)
    return None


def _wrapped(text: str, type: Integer) -> str:
    return _within_bits(text, width_of(type), type.is_signed)


def _narrowed(text: str, place: Place) -> str:
    """What is left of a value that was stored there."""
    if isinstance(place, Dereference) and place.width and isinstance(place.type, Integer):
        return _within_bits(text, place.width, place.type.is_signed)
    return text


def _within_bits(text: str, bits: int, is_signed: bool) -> str:
    mask, half = (1 << bits) - 1, 1 << bits - 1
    if not is_signed:
        return f"({text} & {mask})"
    small = min(half, 1 << 30) - 1  # CPython compares ints up to here much faster than it masks larger ones
    return f"(n if {-small} <= (n := {text}) <= {small} else (n + {half} & {mask}) - {half})"


def _can_be_entered(node: Typed) -> bool:
    """Whether a jump from outside leads into a statement."""
    jumps: dict[Label, int] = {}
    labels, pending = [], [node]
    for each in pending:
        if isinstance(each, Label):
            labels.append(each)
        elif isinstance(each, Goto):
            jumps[each.label] = jumps.get(each.label, 0) + 1
        pending += each.steps if isinstance(each, Steps) else (each.yes, each.no) if isinstance(each, Choice) else ()
    return any(label.jumps > jumps.get(label, 0) for label in labels)
