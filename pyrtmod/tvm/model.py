"""A whole model as a Module, whichever executor runs it."""

from __future__ import annotations

from copy import copy
from functools import partial

from pyrtmod.dso.library import library_on
from pyrtmod.errors import ClosedError, printable
from pyrtmod.function import Function
from pyrtmod.module import NativeModule, imports_of
from pyrtmod.tvm.kernel import Kernel
from pyrtmod.tvm.profile import record, timed

TYPE_CHECKING = False
if TYPE_CHECKING:
    import inspect
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any

    from pyrtmod.arrays.driver import Driver
    from pyrtmod.module import Module
    from pyrtmod.tvm.embedded import LoadContext
    from pyrtmod.tvm.profile import Profile
    from pyrtmod.tvm.signature import ModelSignature


class Executor:
    """Runs a model's functions. It alone holds the model's memory, so `close` frees that at once.

    Its methods take a function's name, and all of its inputs in order.
    """

    def __init__(self, context: LoadContext, signatures: Mapping[str, ModelSignature]) -> None:
        self.context = context
        self.signatures = signatures
        self.imports: Sequence[Module] = ()  # where its kernels are

    def link(self, name: str) -> None:
        """Find all that the function calls, or raise NotFoundError."""
        raise NotImplementedError

    def obstacle(self, name: str) -> str | None:
        """Why the function cannot run, if it cannot. The library need not be open."""
        raise NotImplementedError

    def run(self, name: str, inputs: Sequence[Any], is_timed: bool = False) -> Any:
        """With `is_timed`, its kernels are those of `timed_kernel`."""
        raise NotImplementedError

    def bind(self, name: str, inputs: Sequence[Any]) -> Sequence[Any]:
        """The inputs converted for many runs, as views and never as copies."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def closed_error(self) -> ClosedError:
        library_handle = self.context.library_handle
        return ClosedError(f"{printable(library_handle.path) if library_handle else 'the model'} is closed")

    def not_imported(self, names: Iterable[str]) -> set[str]:
        return {name for name in names if not any(name in module for module in self.imports)}


class ModelFunction(Function):
    """A `Function` of a model. Call it with its inputs, by position or by name.

    It returns a `Tensor` or a tuple of outputs. `input_names` names the inputs, and `inspect.signature` adds their
    shapes and dtypes. A wrong shape raises ValueError, and a wrong name, count or dtype raises TypeError.
    """

    def __init__(self, executor: Executor, name: str) -> None:
        signature, run = executor.signatures[name], executor.run
        count = len(signature)

        def call(*values: Any, **named: Any) -> Any:
            if named or len(values) != count:
                values = signature.in_order(name, values, named)
            return run(name, values)

        def bind(*values: Any) -> Callable[[], Any]:
            return partial(run, name, executor.bind(name, signature.in_order(name, values, {})))

        doc, policy = f"{name}{signature}", executor.context.policy
        super().__init__(name, call, bind, doc, policy=policy, input_names=tuple(signature))
        self._executor, self._signature = executor, signature

    def profile(self, /, *inputs: Any, **named: Any) -> Profile:
        """Run the function once, and give the calls, time and share of each kernel. It prints as a table.

        Work that later calls do not repeat, such as linking, is left out. It raises what a call would.
        """
        values = self._signature.in_order(self.__name__, inputs, named)
        return record(partial(self._executor.run, self.__name__, values, is_timed=True))

    @property
    def __signature__(self) -> inspect.Signature:
        return self._signature.for_python()


class ModelModule(NativeModule):
    """The functions of a model. Its kernels are in the modules that it imports."""

    def __init__(self, executor: Executor, entry: str) -> None:
        library_handle = executor.context.library_handle
        label, library = (library_handle.path, library_on(library_handle)) if library_handle else (None, None)
        super().__init__(label, library, executor.signatures, entry)
        self.executor = executor
        executor.imports = imports_of(self)

    def has(self, name: str) -> bool:
        return name in self.executor.signatures

    def make_function(self, name: str) -> Function:
        self.executor.link(name)
        return ModelFunction(self.executor, name)

    def obstacles(self) -> dict[str, str]:
        return {name: reason for name in self.executor.signatures if (reason := self.executor.obstacle(name))}

    def close(self) -> None:
        super().close()
        self.executor.close()


def kernel_of(function: object) -> Kernel | None:
    """The kernel behind `function`, if it is a native one that keeps none of its arguments."""
    kernel = function.kernel if isinstance(function, Function) else None
    return kernel if isinstance(kernel, Kernel) and not kernel.host.has_runtime else None


def timed_kernel(name: str, function: Callable[..., Any], driver: Driver) -> Callable[..., Any]:
    """`function` with a row in profiles. For a kernel, converting its arguments does not count."""
    kernel = kernel_of(function)
    if kernel is None:
        return timed(name, function, driver)
    kernel = copy(kernel)
    kernel.native = timed(name, kernel.native, driver)
    return kernel.as_function()


def needing(names: Iterable[str]) -> str:
    return (
        f"needs {', '.join(sorted(names))}, which neither the library nor the registry has; "
        "supply what is missing with register_func"
    )
