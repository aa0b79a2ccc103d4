"""Relax bytecode: decoding and checking it, and its interpreter, whose own stack lets recursion go deep."""

from __future__ import annotations

from operator import itemgetter

from pyrtmod import registry
from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.builtins.control import Closure, invoke_closure
from pyrtmod.tvm.builtins.tensors import read_if_cond
from pyrtmod.tvm.serialization import RECOMPILE, Reader
from pyrtmod.tvm.values import entering

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.tvm.serialization import Stream

    Operand = tuple[int, int]  # a kind and a value
    # Opcode, target (a function or an instruction), operands and destination register.
    Instruction = tuple[int, int, tuple[Operand, ...], int | None]

    # A function to call or an opcode, what fetches the operands, and a register or a step.
    Step = tuple[Any, Any, int]

MAX_REGISTERS = 1 << 20
MAX_FUNCTIONS = 1 << 20
EXTERNAL, BYTECODE, COMPILED = range(3)
CALL, RETURN, GOTO, IF = range(1, 5)
REGISTER, IMMEDIATE, CONSTANT, FUNCTION, VOID, CONTEXT = range(6)
_MAGIC, _MAGIC_WITH_SCOPES = 0xD225DE2F4214151D, 0xD225DE2F4214151E
_VERSION = "0.14"
_VOID_REGISTER, _CONTEXT_REGISTER = 1 << 54, (1 << 54) + 1
_VALUE_BITS = 56


class FunctionInfo:
    def __init__(self, reader: Reader) -> None:
        (self.kind,) = reader.unpack("<i", "a function")
        self.name = reader.text("a function's name")
        self.start, self.end, self.arity, self.registers = reader.unpack("<4q", "a function")
        self.input_names = reader.texts("a function's parameters")
        self.code: list[Instruction] = []
        if self.kind not in (EXTERNAL, BYTECODE, COMPILED):
            raise reader.fail(f"{self.name} is of an unknown kind, {self.kind}")
        if self.kind == BYTECODE:
            if not 0 <= self.arity <= self.registers <= MAX_REGISTERS:
                raise reader.fail(f"{self.name} claims {self.arity} inputs and {self.registers} registers")
            if len(self.input_names) not in (0, self.arity) or self.arity > 1 << 16:
                raise reader.fail(f"{self.name} has {len(self.input_names)} names for {self.arity} inputs")


class Executable:
    def __init__(self, stream: Stream, outline: bool) -> None:
        self._reader = reader = Reader(stream, "its Relax bytecode", outline)
        magic = reader.integer("the header")
        if magic not in (_MAGIC, _MAGIC_WITH_SCOPES):
            raise reader.fail("its header is wrong")
        version = reader.text("the version")
        if version != _VERSION:
            raise reader.fail(f"its version is {version[:20]!r}, and {_VERSION} is supported")
        count = reader.count("the function table", 52, MAX_FUNCTIONS)
        self.functions = [FunctionInfo(reader) for _ in range(count)]
        for _ in range(reader.count("the memory scopes") if magic == _MAGIC_WITH_SCOPES else 0):
            reader.integer("a memory scope")  # only devices have any
            reader.text("a memory scope")
        self.constants = [self._constant() for _ in range(reader.count("the constants"))]
        offsets, self._words = reader.integers("the code"), reader.integers("the code")
        # Nothing is shared in real files, and sharing would multiply the work.
        self._budget = len(self._words)
        for function in self.functions:
            if function.kind == BYTECODE:
                if not 0 <= function.start < function.end <= len(offsets):
                    raise reader.fail(f"the code of {function.name} is out of range")
                own = offsets[function.start : function.end]
                function.code = [self._instruction(function, i, at) for i, at in enumerate(own)]
                if function.code[-1][0] != RETURN:
                    raise reader.fail(f"{function.name} does not end in a return")
        del self._reader, self._words

    def _constant(self) -> Any:
        reader = self._reader
        (kind,) = reader.unpack("<i", "a constant")
        if kind == codes.TENSOR:
            return reader.tensor()
        if kind == codes.SHAPE:
            return reader.integers("a shape")
        if kind == codes.STR:
            return reader.text("a string")
        if kind == codes.DTYPE:
            return reader.dtype()
        if kind in (codes.INT, codes.FLOAT):
            return reader.unpack("<q" if kind == codes.INT else "<d", "a number")[0]
        raise reader.fail(f"a constant is of unknown type {kind}; if it is from an older TVM, {RECOMPILE}")

    def _take(self, start: int, count: int) -> tuple[int, ...]:
        self._budget -= count
        if count < 0 or self._budget < 0 or not 0 <= start <= len(self._words) - count:
            raise self._reader.fail("an instruction is out of range")
        return self._words[start : start + count]

    def _instruction(self, function: FunctionInfo, index: int, start: int) -> Instruction:
        def register(number: int) -> Operand:
            return self._operand(function, REGISTER, number)

        def jump(distance: int) -> int:
            # The compiler only jumps forward, so every function ends.
            if not 0 < distance < function.end - function.start - index:
                raise self._reader.fail(f"a jump in {function.name} is out of range")
            return index + distance

        (opcode,) = self._take(start, 1)
        if opcode == CALL:
            destination, callee, count = self._take(start + 1, 3)
            operands = tuple(self._operand(function, *_split(word)) for word in self._take(start + 4, count))
            self._operand(function, FUNCTION, callee)
            return (CALL, callee, operands, destination if register(destination)[0] == REGISTER else None)
        if opcode == RETURN:
            return RETURN, 0, (register(*self._take(start + 1, 1)),), None
        if opcode == GOTO:
            return GOTO, jump(*self._take(start + 1, 1)), (), None
        if opcode == IF:
            condition, distance = self._take(start + 1, 2)
            return IF, jump(distance), (register(condition),), None
        raise self._reader.fail(f"{function.name} has an unknown opcode, {opcode}")

    def _operand(self, function: FunctionInfo, kind: int, value: int) -> Operand:
        if kind == REGISTER and value in (_VOID_REGISTER, _CONTEXT_REGISTER):
            return VOID if value == _VOID_REGISTER else CONTEXT, 0
        limits = {REGISTER: function.registers, CONSTANT: len(self.constants), FUNCTION: len(self.functions)}
        if kind != IMMEDIATE and not 0 <= value < limits.get(kind, 0):
            raise self._reader.fail(f"an operand in {function.name} is out of range")
        return kind, value


def _split(word: int) -> Operand:
    """An operand's kind is its top byte, and the rest is its signed value."""
    sign = 1 << _VALUE_BITS - 1
    return word >> _VALUE_BITS & 0xFF, (word + sign) % (2 * sign) - sign


MAX_DEPTH = 1_000_000
INVOKE = 0  # like CALL, whose first operand is a Routine, but with invoke_closure's operands


class ByName:
    """A Python function. A registered one is looked up at each call, so that it can be replaced."""

    def __init__(self, name: str, imported: Callable[..., Any] | None) -> None:
        self.name, self._imported = name, imported

    def current(self) -> Callable[..., Any]:
        return self._imported or registry.get_global_func(self.name)

    def __call__(self, *arguments: Any) -> Any:
        return entering(self.current()(*arguments))


def fetcher(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """What takes the operands at `places` from a frame."""
    if len(places) > 1:
        return itemgetter(*places)
    # With one index, itemgetter would return the item itself and not a sequence.
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class Routine:
    """A bytecode function. Its frame is the registers followed by every literal that it uses."""

    def __init__(self, info: FunctionInfo) -> None:
        self.info = info
        self.frame: list[Any] = [None] * (info.registers + 1)  # the extra one takes unused results
        self.steps: list[Step] = []

    def frame_for(self, arguments: Sequence[Any]) -> list[Any]:
        if len(arguments) != self.info.arity:
            raise TypeError(f"{self.info.name}() takes {self.info.arity} input(s), not {len(arguments)}")
        frame = self.frame.copy()
        frame[: len(arguments)] = arguments
        return frame

    def __call__(self, *arguments: Any) -> Any:
        frame, steps, position = self.frame_for(arguments), self.steps, 0
        callers: list[tuple[list[Any], list[Step], int, int]] = []
        while True:
            action, operands, target = steps[position]
            position += 1
            if type(action) is not int:
                frame[target] = action(*operands(frame))
            elif action == RETURN:
                if not callers:
                    return operands(frame)[0]
                (result,) = operands(frame)
                frame, steps, position, target = callers.pop()
                frame[target] = result
                del result  # so that the model decides when its memory is free again
            elif action in (GOTO, IF):
                if action == GOTO or not read_if_cond(*operands(frame)):
                    position = target
            elif entered := _enter(operands(frame)[0 if action == CALL else 1 :]):
                if len(callers) >= MAX_DEPTH:
                    raise RecursionError(f"{self.info.name}() went {MAX_DEPTH} calls deep")
                callers.append((frame, steps, position, target))
                (frame, steps), position, entered = entered, 0, None
            else:
                frame[target] = invoke_closure(*operands(frame))


def _enter(call: Sequence[Any]) -> tuple[list[Any], list[Step]] | None:
    """The frame and steps for a function and its arguments, if that function is bytecode."""
    function, *arguments = call
    while type(function) is Closure:
        arguments += function.captured
        function = function.function
    return (function.frame_for(arguments), function.steps) if type(function) is Routine else None
