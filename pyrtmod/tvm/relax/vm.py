"""Link and run the functions of a Relax executable."""

from __future__ import annotations

from functools import cache, partial

from pyrtmod import registry
from pyrtmod.arrays.driver import HOST, Driver
from pyrtmod.arrays.dtypes import CPU
from pyrtmod.arrays.pool import StoragePool
from pyrtmod.arrays.staging import Staging
from pyrtmod.arrays.tensor import Tensor, moved
from pyrtmod.errors import ARGUMENT_ERRORS, NotFoundError, in_context
from pyrtmod.function import Function
from pyrtmod.module import find_in
from pyrtmod.tvm import builtins
from pyrtmod.tvm.builtins.control import invoke_closure
from pyrtmod.tvm.builtins.tensors import UNREGISTERED
from pyrtmod.tvm.codec import call_on_cpu, driver_among
from pyrtmod.tvm.embedded import context_of
from pyrtmod.tvm.model import ModelModule, needing
from pyrtmod.tvm.relax import bytecode
from pyrtmod.tvm.relax.bytecode import INVOKE, ByName, Routine, fetcher
from pyrtmod.tvm.relax.replay import Replays
from pyrtmod.tvm.values import entering, leaving

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.tvm.embedded import LoadContext
    from pyrtmod.tvm.relax.bytecode import FunctionInfo, Operand
    from pyrtmod.tvm.serialization import Stream

    Entry = Callable[[Sequence[Any]], Any]  # takes a function's inputs

_SCRATCH_BYTES = 2 << 30  # kept between calls, at most
_COMPILED = "was built with exec_mode='compiled', which needs TVM's own runtime; export it with the default, 'bytecode'"


def load_executable(stream: Stream) -> RelaxModule:
    """The loader `runtime.module.loadbinary_relax.VMExecutable`."""
    return RelaxModule(context_of(stream), bytecode.Executable(stream, context_of(stream).outline))


class RelaxModule(ModelModule):
    def __init__(self, context: LoadContext, executable: bytecode.Executable) -> None:
        self._executable = executable
        self._constants: dict[Driver, Sequence[Any]] = {}
        self._indices = {f.name: i for i, f in enumerate(executable.functions) if f.kind != bytecode.EXTERNAL}
        inputs = {name: _input_names(executable.functions[i]) for name, i in self._indices.items()}
        super().__init__(context, inputs, "main")

    def close(self) -> None:
        super().close()
        vars(self).pop("_executable", None)  # the weights
        self._constants.clear()

    def make_function(self, name: str) -> Function:
        link, device_type = cache(partial(self._link, name)), self.context.device_type
        on_cpu = link(HOST)  # which says now what is missing
        if device_type == CPU:
            return self.function_of(name, *on_cpu)
        return self.function_of(
            name,
            lambda inputs: link(driver_among(inputs, device_type))[0](inputs),
            lambda inputs: link(driver_among(inputs, device_type))[1](inputs),
        )

    def _link(self, name: str, driver: Driver) -> tuple[Entry, Entry]:
        """The function's `run` and `prepare` on one device."""
        self.require_open()
        policy, names = self.context.policy, self.signatures[name]
        pool = StoragePool(policy.alignment, _SCRATCH_BYTES, driver)
        execute = Replays(self._link_reachable(self._indices[name], pool)).run
        labels = [f"{name}() input {input_name!r}" for input_name in names]

        def admit(inputs: Sequence[Any], staging: Staging) -> list[Any]:
            admitted = []
            for label, value in zip(labels, inputs, strict=True):
                try:
                    admitted.append(entering(value, staging, label))
                except ARGUMENT_ERRORS as error:
                    raise in_context(error, label) from None
            return admitted

        def run(inputs: Sequence[Any]) -> Any:
            staging = Staging(policy, pool)
            admitted = admit(inputs, staging)
            result = leaving(execute(admitted), admitted)
            staging.finish()
            return result

        def prepare(inputs: Sequence[Any]) -> list[Any]:
            return admit(inputs, Staging(policy.without_copies(), pool))

        return run, prepare

    def obstacle(self, name: str) -> str | None:
        functions = [self._executable.functions[i] for i in self._reachable(self._indices[name])]
        if any(function.kind == bytecode.COMPILED for function in functions):
            return _COMPILED
        called = {f.name for f in functions if f.kind == bytecode.EXTERNAL} - UNREGISTERED.keys()
        absent = self.not_imported(called).difference(registry.list_global_func_names())
        return needing(absent) if absent else None

    def _reachable(self, root: int) -> list[int]:
        reachable, seen = [root], {root}
        for index in reachable:
            for opcode, target, operands, _ in self._executable.functions[index].code:
                used = [value for kind, value in operands if kind == bytecode.FUNCTION]
                if opcode == bytecode.CALL:
                    used.append(target)
                reachable += set(used) - seen
                seen.update(reachable[len(seen) :])
        return reachable

    def _link_reachable(self, root: int, pool: StoragePool) -> Routine:
        """Resolve all that `root` can call, so that nothing goes missing halfway through a run."""
        functions = self._executable.functions
        linked: dict[int, Any] = {}
        for index in self._reachable(root):
            info = functions[index]
            if info.kind == bytecode.COMPILED:
                raise NotFoundError(f"{info.name} {_COMPILED}")
            is_own = info.kind == bytecode.BYTECODE
            linked[index] = Routine(info) if is_own else self._external(info.name, pool.driver)
        absent = [functions[index].name for index in linked if linked[index] is None]
        if absent:
            raise NotFoundError(f"{functions[root].name} {needing(absent)}")
        for routine in linked.values():
            if isinstance(routine, Routine):
                self._assemble(routine, linked, pool)
        entry: Routine = linked[root]
        return entry

    def _external(self, name: str, driver: Driver) -> Callable[..., Any] | None:
        imported = find_in(self.imported_modules, name) if name else None
        function = imported or (registry.get_global_func(name, allow_missing=True) if name else None)
        if function is None:
            return UNREGISTERED.get(name)
        if function is builtins.TABLE.get(name):
            return builtins.DIRECT[name]
        if isinstance(imported, Function):
            return imported
        if driver is HOST or isinstance(function, Function) or name.startswith("vm.builtin."):
            return ByName(name, imported)
        return partial(_call_on_cpu, ByName(name, imported), driver)

    def _assemble(self, routine: Routine, linked: dict[int, Any], pool: StoragePool) -> None:
        if pool.driver not in self._constants:
            self._constants[pool.driver] = _moved(tuple(self._executable.constants), pool.driver)
        frame, constants = routine.frame, self._constants[pool.driver]
        literals: dict[Operand, int] = {}

        def place(operand: Operand) -> int:
            kind, value = operand
            if kind == bytecode.REGISTER:
                return value
            if operand not in literals:
                literals[operand] = len(frame)
                if kind in (bytecode.CONSTANT, bytecode.FUNCTION):
                    frame.append((constants if kind == bytecode.CONSTANT else linked)[value])
                else:
                    frame.append({bytecode.IMMEDIATE: value, bytecode.CONTEXT: pool}.get(kind))
            return literals[operand]

        for opcode, target, operands, destination in routine.info.code:
            action: Any = opcode
            if opcode == bytecode.CALL:
                if type(linked[target]) is Routine:
                    operands = ((bytecode.FUNCTION, target), *operands)
                else:
                    action = INVOKE if linked[target] is invoke_closure else linked[target]
                target = routine.info.registers if destination is None else destination
            routine.steps.append((action, fetcher([*map(place, operands)]), target))


def _call_on_cpu(callee: ByName, driver: Driver, *arguments: Any) -> Any:
    """The result goes to the device of the first tensor, or else to the model's."""
    driver = next((value.driver for value in arguments if type(value) is Tensor), driver)
    return _moved(call_on_cpu(callee, *arguments), driver)


def _moved(value: Any, driver: Driver) -> Any:
    if type(value) is tuple:
        return tuple(_moved(item, driver) for item in value)
    return moved(value, driver) if type(value) is Tensor else value


def _input_names(info: FunctionInfo) -> Sequence[str]:
    if info.kind != bytecode.BYTECODE:
        return info.input_names
    return info.input_names or [f"arg{index}" for index in range(info.arity)]


LOADERS = {"runtime.module.loadbinary_relax.VMExecutable": load_executable}
