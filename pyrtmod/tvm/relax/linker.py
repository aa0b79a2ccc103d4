"""Resolve what a Relax function calls and uses, so that nothing goes missing halfway through a run."""

from __future__ import annotations

from pyrtmod import registry
from pyrtmod.errors import NotFoundError
from pyrtmod.function import Function
from pyrtmod.module import find_in
from pyrtmod.tvm.builtins.control import invoke_closure
from pyrtmod.tvm.builtins.defaults import DIRECT, TABLE
from pyrtmod.tvm.builtins.tensors import UNREGISTERED
from pyrtmod.tvm.model import needing, timed_kernel
from pyrtmod.tvm.relax.executable import BYTECODE, CALL, CONSTANT, CONTEXT, EXTERNAL, FUNCTION, IMMEDIATE, REGISTER
from pyrtmod.tvm.relax.functions import ByName, RelaxFunction
from pyrtmod.tvm.relax.interpreter import Routine, fetcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from pyrtmod.arrays.driver import Driver
    from pyrtmod.tvm.builtins.tensors import Allocators
    from pyrtmod.tvm.model import Executor
    from pyrtmod.tvm.relax.executable import Executable, FunctionInfo, Operand
    from pyrtmod.tvm.relax.interpreter import Routines


class Linker:
    """For one choice of devices. With `timed_on`, the device to wait for, kernels get rows in a profile."""

    def __init__(
        self,
        executor: Executor,
        executable: Executable,
        allocators: Allocators,
        constants: list[Any],
        timed_on: Driver | None,
    ) -> None:
        self.executable, self.allocators, self.constants, self.timed_on = executable, allocators, constants, timed_on
        self._imports = executor.imports
        self._own = {info.name: RelaxFunction(executor, info.name) for info in executable.own_functions()}

    def external(self, name: str) -> Callable[..., Any] | None:
        """As in TVM: from the model's imports first, and then from the registry."""
        imported = find_in(self._imports, name) if name else None
        if isinstance(imported, Function):
            return timed_kernel(name, imported, self.timed_on) if self.timed_on else imported
        function = imported or (registry.get_global_func(name, allow_missing=True) if name else None)
        if function is None:
            return UNREGISTERED.get(name)
        if function is TABLE.get(name):
            return DIRECT[name]
        return ByName(name, imported, self.allocators[0].driver, self.timed_on)

    def link_all(self, entry: int, indices: Sequence[int]) -> list[Any]:
        """The values of these functions of the executable's table, which the function `entry` needs."""
        table = self.executable.functions
        infos = [table[index] for index in indices]
        values = [self.external(info.name) if info.kind == EXTERNAL else self._own[info.name] for info in infos]
        if absent := [info.name for info, value in zip(infos, values, strict=True) if value is None]:
            raise NotFoundError(f"{table[entry].name} {needing(absent)}")
        return values

    def routines(self, entry: int) -> tuple[Routines, Routine]:
        """The bytecode that the function `entry` can reach, and its own."""
        table, indices = self.executable.functions, self.executable.reachable(entry)
        functions = dict(zip(indices, self.link_all(entry, indices), strict=True))
        routines = {functions[i]: self._assemble(table[i], functions) for i in indices if table[i].kind == BYTECODE}
        return routines, routines[functions[entry]]

    def _assemble(self, info: FunctionInfo, functions: Mapping[int, Any]) -> Routine:
        routine = Routine(info)
        literals: dict[Operand, int] = {}

        def place(operand: Operand) -> int:
            kind, value = operand
            if kind == REGISTER:
                return value
            if operand not in literals:
                literals[operand] = len(routine.frame)
                if kind in (CONSTANT, FUNCTION):
                    routine.frame.append(self.constants[value] if kind == CONSTANT else functions[value])
                else:
                    routine.frame.append({IMMEDIATE: value, CONTEXT: self.allocators}.get(kind))
            return literals[operand]

        # The compiler gives most calls a register. One whose result is never read need not end a replay's trace.
        read = {value for _, _, operands, _ in info.code for kind, value in operands if kind == REGISTER}
        for opcode, target, operands, destination in info.code:
            action: Any = opcode
            if opcode == CALL:
                callee = functions[target]
                if type(callee) is RelaxFunction:
                    operands = ((FUNCTION, target), *operands)
                elif callee is invoke_closure and len(operands) > 1:
                    operands = operands[1:]  # without the context
                else:
                    action = callee
                target = destination if destination in read else routine.discard
            routine.steps.append((action, fetcher([*map(place, operands)]), target))
        return routine
