"""Run the functions of an executable that was exported with exec_mode="compiled"."""

from __future__ import annotations

from pyrtmod.arrays.driver import HOST
from pyrtmod.errors import NotFoundError
from pyrtmod.tvm.any_list import AnyListScope
from pyrtmod.tvm.builtins.control import invoke_closure
from pyrtmod.tvm.builtins.defaults import DIRECT
from pyrtmod.tvm.model import needing
from pyrtmod.tvm.profile import timed
from pyrtmod.tvm.relax.executable import COMPILED
from pyrtmod.tvm.relax.functions import RelaxFunction, call_python
from pyrtmod.tvm.relax.interpreter import unwrapped
from pyrtmod.tvm.relax.replay import NOT_RUN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pyrtmod.tvm.kernel import Kernel, ModelScope
    from pyrtmod.tvm.relax.executable import FunctionInfo
    from pyrtmod.tvm.relax.linker import Linker

_SYMBOL_PREFIX = "__vmtir__"
_SPARE_LEVELS = 40
_WRONG_DEVICE = ".device_type on argument"  # in the message of a kernel's own check


class CompiledFunctions:
    """Runs `entry`, as `Replays` does for bytecode. Its code is in the library, and cannot be planned."""

    def __init__(self, linker: Linker, entry: int) -> None:
        self._linker = linker
        table = linker.executable.functions
        self._functions = linker.link_all(entry, range(len(table)))
        self._own = {
            function: (info, self._code_of(info))
            for function, info in zip(self._functions, table, strict=True)
            if info.kind == COMPILED
        }
        self._entry = self._functions[entry]
        # The library does not list what it calls. Finding the builtins now lets a run outlast close().
        self._callees = {name: linker.external(name) for name in DIRECT}

    def rerun(self, scope: ModelScope, inputs: Sequence[Any]) -> Any:
        return NOT_RUN

    def run(self, scope: ModelScope, inputs: Sequence[Any]) -> Any:
        try:
            return self._invoke(self._entry, *inputs)
        except ValueError as error:
            if _WRONG_DEVICE not in str(error) or self._linker.allocators[0].driver is HOST:
                raise
            raise ValueError(
                f"{error}\nWith exec_mode='compiled' a library does not tell the order of its devices, so the CPU "
                "cannot be the first vdevice. If it is, list it last, or export the model as bytecode"
            ) from None

    def _code_of(self, info: FunctionInfo) -> Kernel:
        kernel: Kernel | None = getattr(self._linker.external(_SYMBOL_PREFIX + info.name), "kernel", None)
        if kernel is None:
            raise NotFoundError(f"{info.name} {needing([_SYMBOL_PREFIX + info.name])}")
        return kernel

    def _invoke(self, *call: Any) -> Any:
        function, arguments = unwrapped(*call)
        if type(function) is not RelaxFunction or function not in self._own:
            return call_python(function, arguments)
        info, kernel = self._own[function]
        info.check_count(arguments)
        _require_room_on_stack(info.name)
        registers = [*arguments, *[None] * (info.registers - info.arity)]
        linker = self._linker
        call_by_name = timed(None, self._call_by_name, linker.timed_on) if linker.timed_on else self._call_by_name
        AnyListScope(kernel, call_by_name).run(linker.allocators, registers, linker.constants, self._functions)
        return registers[info.arity]

    def _call_by_name(self, name: str, *arguments: Any) -> Any:
        callee = self._callees.get(name) or self._linker.external(name)
        if callee is None:
            raise NotFoundError(f"the model {needing([name])}")
        self._callees[name] = callee
        return self._invoke(*arguments[1:]) if callee is invoke_closure else callee(*arguments)


def _require_room_on_stack(name: str) -> None:
    """ctypes could not report that a service had no room to start, and native code would go on without it."""
    try:
        _descend(_SPARE_LEVELS)
    except RecursionError:
        raise RecursionError(
            f"{name}() went too deep for Python's recursion limit, which applies to exec_mode='compiled'; "
            "raise that with sys.setrecursionlimit, or export the model as bytecode"
        ) from None


def _descend(levels: int) -> int:
    """By way of a built-in, since calls through C have a limit of their own."""
    return levels and next(map(_descend, [levels - 1]))
