"""Read a Relax executable, and check that its bytecode stays within its own tables."""

from __future__ import annotations

from pyrtmod.tvm import conventions as codes
from pyrtmod.tvm.builtins.tensors import error_context
from pyrtmod.tvm.serialization import RECOMPILE, Reader
from pyrtmod.tvm.signature import Annotation, ModelSignature

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.tvm.serialization import Stream

    Operand = tuple[int, int]  # a kind and a value
    # Opcode, target (a function or an instruction), operands and destination register.
    Instruction = tuple[int, int, tuple[Operand, ...], int | None]

MAX_REGISTERS = 1 << 20
MAX_FUNCTIONS = 1 << 20
EXTERNAL, BYTECODE, COMPILED = range(3)
CALL, RETURN, GOTO, IF = range(1, 5)
REGISTER, IMMEDIATE, CONSTANT, FUNCTION, VOID, CONTEXT = range(6)
_MAGIC, _MAGIC_WITH_SCOPES = 0xD225DE2F4214151D, 0xD225DE2F4214151E
_VERSION = "0.14"
_VOID_REGISTER, _CONTEXT_REGISTER = 1 << 54, (1 << 54) + 1
_VALUE_BITS = 56
_PLACING = "vm.builtin.alloc_storage", "vm.builtin.alloc_tensor", "vm.builtin.reshape"


class FunctionInfo:
    """An entry of the table of functions: one that is called by name, or the model's own."""

    def __init__(self, reader: Reader) -> None:
        (self.kind,) = reader.unpack("<i", "a function")
        self.name = reader.text("a function's name")
        self.start, self.end, self.arity, self.registers = reader.unpack("<4q", "a function")
        self.input_names = reader.texts("a function's parameters")
        self.code: list[Instruction] = []
        if self.kind not in (EXTERNAL, BYTECODE, COMPILED):
            raise reader.fail(f"{self.name} is of an unknown kind, {self.kind}")
        if self.kind != EXTERNAL:
            needed = self.arity + (self.kind == COMPILED)  # its result follows its inputs
            if not 0 <= self.arity <= needed <= self.registers <= MAX_REGISTERS:
                raise reader.fail(f"{self.name} claims {self.arity} inputs and {self.registers} registers")
            if len(self.input_names) not in (0, self.arity) or self.arity > 1 << 16:
                raise reader.fail(f"{self.name} has {len(self.input_names)} names for {self.arity} inputs")

    def check_count(self, arguments: Sequence[Any]) -> None:
        if len(arguments) != self.arity:
            raise TypeError(f"{self.name}() takes {self.arity} input(s), not {len(arguments)}")


class Executable:
    """With `outline`, its constant tensors have no data."""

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
        if len({function.kind for function in self.own_functions()}) > 1:
            raise reader.fail("it has both bytecode and compiled functions")
        self._indices = {f.name: index for index, f in enumerate(self.functions) if f.kind != EXTERNAL}
        del self._reader, self._words

    def own_functions(self) -> list[FunctionInfo]:
        return [function for function in self.functions if function.kind != EXTERNAL]

    def index_of(self, name: str) -> int:
        return self._indices[name]

    def signatures(self) -> dict[str, ModelSignature]:
        """The types are in the constants, as what the checks of inputs and results would say."""
        declared: dict[str, dict[str, Annotation]] = {}
        for constant in self.constants:
            if type(constant) is str:
                fields = error_context(constant)
                if fields.keys() >= {"fn", "loc"}:
                    declared.setdefault(fields["fn"], {})[fields["loc"]] = Annotation(fields["annotation"])
        signatures = {}
        for function in self.own_functions():
            types, positions = declared.get(function.name, {}), range(function.arity)
            names = function.input_names or [f"arg{index}" for index in positions]
            inputs = {index: types[f"param[{index}]"] for index in positions if f"param[{index}]" in types}
            signatures[function.name] = ModelSignature(names, inputs, types.get("return"))
        return signatures

    def reachable(self, entry: int) -> list[int]:
        """The functions that the bytecode of `entry` can call or refer to, and itself."""
        reachable, seen = [entry], {entry}
        for index in reachable:
            for opcode, target, operands, _ in self.functions[index].code:
                used = [value for kind, value in operands if kind == FUNCTION]
                if opcode == CALL:
                    used.append(target)
                reachable += set(used) - seen
                seen.update(reachable[len(seen) :])
        return reachable

    def devices_used_by(self, is_wanted: Callable[[str], bool]) -> set[int]:
        """The indices of the devices whose storage is given to the kernels for which `is_wanted(name)` holds.

        An executable numbers its devices, and leaves it to its user to say what they are.
        """
        found = set()
        for function in self.functions:
            device_of: dict[Operand, int] = {}
            for opcode, target, operands, destination in function.code:
                name = self.functions[target].name if opcode == CALL else ""
                given = [device_of[operand] for operand in operands if operand in device_of]
                if name == "vm.builtin.alloc_storage":
                    given = [value for kind, value in operands[2:3] if kind == IMMEDIATE]
                if name in _PLACING and given and destination is not None:
                    device_of[REGISTER, destination] = given[0]
                elif name and given and is_wanted(name):
                    found.update(given)
        return found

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
