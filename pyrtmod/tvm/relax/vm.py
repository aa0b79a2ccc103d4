"""The virtual machine: a Relax executable with its memory, and its functions linked for each device."""

from __future__ import annotations

from pyrtmod import registry
from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.dtypes import CPU
from pyrtmod.arrays.pool import StoragePool
from pyrtmod.errors import CallError
from pyrtmod.module import find_in
from pyrtmod.tvm.builtins.tensors import UNREGISTERED, Allocators, StorageTooSmall
from pyrtmod.tvm.codec import driver_among
from pyrtmod.tvm.embedded import context_of
from pyrtmod.tvm.kernel import ModelScope
from pyrtmod.tvm.model import Executor, ModelModule, kernel_of, needing
from pyrtmod.tvm.profile import untimed
from pyrtmod.tvm.relax.boundary import Inputs, leaving
from pyrtmod.tvm.relax.compiled import CompiledFunctions
from pyrtmod.tvm.relax.executable import COMPILED, EXTERNAL, Executable
from pyrtmod.tvm.relax.functions import moved_to
from pyrtmod.tvm.relax.linker import Linker
from pyrtmod.tvm.relax.replay import NOT_RUN, Replays

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pyrtmod.arrays.driver import Driver
    from pyrtmod.tvm.embedded import LoadContext
    from pyrtmod.tvm.serialization import Stream

    Program = tuple[Inputs, Replays | CompiledFunctions, list[Any]]  # the last is its constants

_SCRATCH_BYTES = 2 << 30  # kept between calls on each device, at most
_ON_THE_CPU = "_llvm"  # how TVM ends the name of such a kernel in a model with several devices


class _Loaded:
    """All that a model holds in memory. A run that has begun keeps what it needs."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self.pools: dict[Driver, StoragePool] = {}
        self.constants: dict[Driver, list[Any]] = {}
        self.programs: dict[tuple[str, Driver, bool], Program] = {}  # by function, device and timing


class VirtualMachine(Executor):
    """A function runs on the device of its first input that is on one, or else on the first of the model's kind."""

    def __init__(self, context: LoadContext, executable: Executable) -> None:
        super().__init__(context, executable.signatures())
        self._loaded: _Loaded | None = _Loaded(executable)

    def link(self, name: str) -> None:
        self._program(name, HOST, False)

    def obstacle(self, name: str) -> str | None:
        executable = self._require_loaded().executable
        reached = (executable.functions[index] for index in executable.reachable(executable.index_of(name)))
        called = {info.name for info in reached if info.kind == EXTERNAL} - UNREGISTERED.keys()
        absent = self.not_imported(called).difference(registry.list_global_func_names())
        return needing(absent) if absent else None

    def run(self, name: str, inputs: Sequence[Any], is_timed: bool = False) -> Any:
        context, loaded = self.context, self._loaded
        driver = HOST if context.device_type == CPU else driver_among(inputs, context.device_type)
        program = loaded.programs.get((name, driver, is_timed)) if loaded else None
        boundary, code, constants = program or untimed(self._program, name, driver, is_timed)
        scope = ModelScope(context.library_handle, context.host)
        with scope:
            try:
                scope.given = inputs, constants
                result = code.rerun(scope, inputs)
                if result is not NOT_RUN:
                    return leaving(result, inputs)
                inputs, stagings = boundary.admit(inputs, context.policy)
                scope.given = inputs, constants
                result = leaving(code.run(scope, inputs), inputs)
            except StorageTooSmall as shortage:
                raise boundary.past_upper_bound(inputs, shortage) from None
        for staging in stagings:
            staging.finish()
        return result

    def bind(self, name: str, inputs: Sequence[Any]) -> Sequence[Any]:
        device_type = self.context.device_type
        boundary, _, _ = self._program(name, HOST if device_type == CPU else driver_among(inputs, device_type), False)
        return boundary.admit(inputs, self.context.policy.without_copies())[0]

    def close(self) -> None:
        loaded, self._loaded = self._loaded, None
        if loaded is not None:
            loaded.programs.clear()
            for pool in list(loaded.pools.values()):
                pool.clear()  # a result refers to the idle blocks that it would join

    def _require_loaded(self) -> _Loaded:
        loaded = self._loaded
        if loaded is None:
            raise self.closed_error()
        return loaded

    def _program(self, name: str, driver: Driver, is_timed: bool) -> Program:
        loaded, key = self._require_loaded(), (name, driver, is_timed)
        return loaded.programs.get(key) or loaded.programs.setdefault(key, self._link(loaded, *key))

    def _link(self, loaded: _Loaded, name: str, driver: Driver, is_timed: bool) -> Program:
        executable, policy = loaded.executable, self.context.policy
        pool, host_pool = (
            loaded.pools.setdefault(each, StoragePool(policy.alignment, _SCRATCH_BYTES, each))
            for each in (driver, HOST)
        )
        indices = () if driver is HOST else self._device_indices(executable)
        allocators = Allocators(dict.fromkeys(indices, pool), host_pool)
        first = allocators[0].driver  # as in TVM, constants lie there
        if first not in loaded.constants:
            loaded.constants[first] = [moved_to(first, constant) for constant in executable.constants]
        linker = Linker(self, executable, allocators, loaded.constants[first], driver if is_timed else None)
        boundary, index = Inputs(name, self.signatures[name], pool, host_pool), executable.index_of(name)
        if executable.functions[index].kind == COMPILED:
            return boundary, CompiledFunctions(linker, index), linker.constants
        return boundary, Replays(*linker.routines(index), policy, is_eager=is_timed), linker.constants

    def _device_indices(self, executable: Executable) -> set[int]:
        """Those that stand for the device in the executable. Any other is the CPU."""
        indices = executable.devices_used_by(self._is_for_device)
        if indices & executable.devices_used_by(lambda name: name.endswith(_ON_THE_CPU)):
            raise CallError(
                "the model gives one storage to kernels for the CPU and for its device. TVM's memory planning does "
                "that to tensors of one size; compile it without the pass StaticPlanBlockMemory"
            )
        return indices or {0}

    def _is_for_device(self, name: str) -> bool:
        kernel = kernel_of(find_in(self.imports, name)) if name else None
        return kernel is not None and kernel.host.device_type != CPU


def load_executable(stream: Stream) -> ModelModule:
    """The loader `runtime.module.loadbinary_relax.VMExecutable`."""
    context = context_of(stream)
    return ModelModule(VirtualMachine(context, Executable(stream, context.outline)), "main")


LOADERS = {"runtime.module.loadbinary_relax.VMExecutable": load_executable}
