"""The two ways between a model and Python: its own functions as values, and the functions that it calls by name."""

from __future__ import annotations

from functools import partial
from weakref import ref

from pyrtmod import registry
from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.tensor import Tensor, moved
from pyrtmod.errors import ClosedError
from pyrtmod.function import Function
from pyrtmod.process.call_state import run_callback
from pyrtmod.tvm.codec import call_on_cpu
from pyrtmod.tvm.profile import timed
from pyrtmod.tvm.signature import ModelSignature
from pyrtmod.tvm.values import entering, share

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pyrtmod.arrays.driver import Driver
    from pyrtmod.tvm.model import Executor


class RelaxFunction:
    """One of a model's functions, in a register or a closure. Python calls it as it calls the model.

    It does not keep the model alive, since the model's own code holds it.
    """

    def __init__(self, executor: Executor, name: str) -> None:
        self._executor, self.name = ref(executor), name

    def __call__(self, *inputs: Any) -> Any:
        return self.with_model()(*inputs)

    def with_model(self, captured: int = 0) -> Callable[..., Any]:
        """The same, for Python to keep: it does keep the model alive. A closure adds the last `captured` inputs."""
        executor = self._executor()
        if executor is None:
            raise ClosedError(f"the model that {self.name}() belongs to is gone")
        return partial(_run, executor, self.name, captured)


def _run(executor: Executor, name: str, captured: int, *inputs: Any) -> Any:
    names = executor.signatures[name]
    if len(inputs) != len(names):  # an error speaks only of what the caller gives
        ModelSignature(names[: len(names) - captured], {}).in_order(name, inputs[: len(inputs) - captured], {})
    return executor.run(name, names.in_order(name, inputs, {}))


class ByName:
    """A function that is not the model's own. A registered one is looked up at each call, so it can be replaced.

    `driver` is the model's device. Python that knows nothing of devices gets its tensors on the CPU.
    """

    def __init__(self, name: str, imported: Callable[..., Any] | None, driver: Driver, timed_on: Driver | None) -> None:
        self.name, self._imported, self._driver, self._timed_on = name, imported, driver, timed_on

    def current(self) -> Callable[..., Any]:
        return self._imported or registry.get_global_func(self.name)

    def __call__(self, *arguments: Any) -> Any:
        return self.call(self.current(), arguments)

    def call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Call `function`, which is the `current` one."""
        is_builtin = self.name.startswith("vm.builtin.")
        takes_any_device = is_builtin or self._driver is HOST or isinstance(function, Function)
        if self._timed_on is not None:
            function = timed(self.name, function, self._timed_on)
        if is_builtin and not registry.is_registered(self.name):  # one of ours, which copies what it keeps
            return entering(function(*arguments))
        if takes_any_device:
            return call_python(function, arguments)
        driver = next((value.driver for value in arguments if type(value) is Tensor), self._driver)
        return moved_to(driver, call_python(call_on_cpu, (function, *arguments)))


def call_python(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    share(arguments)
    return entering(run_callback(function, arguments))


def moved_to(driver: Driver, value: Any) -> Any:
    if type(value) is tuple:
        return tuple(moved_to(driver, item) for item in value)
    return moved(value, driver) if type(value) is Tensor else value
