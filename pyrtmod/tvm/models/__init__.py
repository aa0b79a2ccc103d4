"""Whole models, and what both kinds share: named inputs, and how values enter and leave."""

from __future__ import annotations

import weakref

from pyrtmod.arrays.dtypes import Device
from pyrtmod.arrays.memory import ALIGNMENT, HOST, Storage
from pyrtmod.arrays.staging import Policy, Staging
from pyrtmod.arrays.tensor import Tensor, as_tensor, copy_of, plain_scalar
from pyrtmod.dso.library import library_on
from pyrtmod.errors import did_you_mean, warn
from pyrtmod.function import Function
from pyrtmod.module import NativeModule
from pyrtmod.tvm.calls import as_one_call
from pyrtmod.tvm.conventions import require_fits_word

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any

    from pyrtmod.tvm.stream import LoadContext

_LARGE_BYTES = 1 << 20
_TIMES_BEFORE_WARNING = 4


class _Repeats:
    """Warns, once in the process, of a large array that is staged for call after call."""

    def __init__(self) -> None:
        self._has_warned = False
        # By the object, since a fresh array often gets the address of the last one.
        self._counts: dict[int, tuple[object, int]] = {}

    def count(self, array: object, copy: Tensor, label: str) -> None:
        if self._has_warned:
            return
        key, counts = id(array), self._counts
        try:
            watch, times = counts.get(key) or (weakref.ref(array, lambda _: counts.pop(key, 0)), 0)
        except TypeError:  # such an array cannot be told from its successor
            return
        counts[key] = watch, times + 1
        if times + 1 >= _TIMES_BEFORE_WARNING:
            self._has_warned = True
            remedy = (
                "aligned, compact and writable; read weights with pyrtmod.load_params(), "
                "or convert an array once with pyrtmod.tensor()"
                if copy.driver is HOST
                else f"on the device; copy it once with pyrtmod.tensor(a, device='{copy.driver}')"
            )
            warn(
                f"{label}: the same array of {copy.nbytes / 2**20:.1f} MiB is copied at every "
                f"call, because it is not {remedy}"
            )


_repeats = _Repeats()


def entering(value: Any, staging: Staging | None = None, label: str = "") -> Any:
    """Without `staging`, it is a result from within the model, and stays on its device."""
    if type(value) is Tensor:
        if staging is None:
            if value.alignment >= ALIGNMENT or value.driver is not HOST:
                return value
        elif value.alignment >= staging.policy.alignment and staging.pool.driver is HOST:
            return value
    value = plain_scalar(value)
    if isinstance(value, (tuple, list)) and not isinstance(value, Device):
        return tuple([entering(item, staging, label) for item in value])
    if isinstance(value, int):
        require_fits_word(value)
    tensor = None if value is None or isinstance(value, (int, float, bytes)) else as_tensor(value)
    if tensor is None:
        return value
    admitted = (staging or Staging(Policy())).admit(tensor, label)
    if staging and admitted is not tensor and tensor.nbytes >= _LARGE_BYTES:
        _repeats.count(value, admitted, label)
    return admitted


def leaving(value: Any, inputs: Sequence[Any]) -> Any:
    """A result that shares memory with no input and no weight."""
    if type(value) is tuple:
        return tuple(leaving(item, inputs) for item in value)
    if type(value) is not Tensor or (type(value.owner) is Storage and not _is_among(value, inputs)):
        return value
    return copy_of(value)


def _is_among(tensor: Tensor, values: Sequence[Any]) -> bool:
    for value in values:
        if type(value) is Tensor:
            if value.owner is tensor.owner:
                return True
        elif type(value) is tuple and _is_among(tensor, value):
            return True
    return False


LOADERS = {
    f"runtime.module.loadbinary_{kind}": f"{__name__}.{loader}"
    for kind, loader in {
        "relax.VMExecutable": "vm:load_executable",
        "GraphExecutorFactory": "graph:load_factory",
        "GraphRuntimeFactory": "graph:load_factory",
    }.items()
}


_NAMES_SHOWN = 6


class ModelModule(NativeModule):
    """`signatures` has each function's input names."""

    def __init__(self, context: LoadContext, signatures: Mapping[str, Sequence[str]], entry: str) -> None:
        library_handle = context.library_handle
        label, library = (library_handle.path, library_on(library_handle)) if library_handle else (None, None)
        super().__init__(label, library, signatures, entry)
        self.context = context
        self.signatures = signatures

    def has(self, name: str) -> bool:
        return name in self.signatures

    def obstacles(self) -> dict[str, str]:
        return {name: reason for name in self.signatures if (reason := self.obstacle(name))}

    def obstacle(self, name: str) -> str | None:
        """Why the function `name` cannot run, if it cannot. The library need not be open."""
        raise NotImplementedError

    def not_imported(self, names: Iterable[str]) -> set[str]:
        return {name for name in names if not any(name in m for m in self.imported_modules)}

    def function_of(
        self, name: str, run: Callable[[Any], Any], prepare: Callable[[Sequence[Any]], list[Any]]
    ) -> Function:
        """`run` takes the inputs in order. `prepare` converts them once, for `bind`."""
        library_handle, inputs = self.context.library_handle, tuple(self.signatures[name])
        signature = f"{name}({', '.join(inputs)})"
        brief = f"{name}({_some_of(inputs)})"

        def call(*values: Any, **named: Any) -> Any:
            if named or len(values) != len(inputs):
                return as_one_call(library_handle, run, _in_order(brief, inputs, values, named))
            return as_one_call(library_handle, run, values)

        def bind(*values: Any) -> Callable[[], Any]:
            prepared = as_one_call(library_handle, prepare, _in_order(brief, inputs, values, {}))
            return lambda: as_one_call(library_handle, run, prepared)

        return Function(name, call, bind, signature, policy=self.context.policy, input_names=inputs)


def needing(names: Iterable[str]) -> str:
    return (
        f"needs {', '.join(sorted(names))}, which neither the library nor the registry has; "
        "supply what is missing with register_func"
    )


def _some_of(names: Sequence[str]) -> str:
    """A model that takes its weights as inputs has hundreds."""
    if len(names) <= _NAMES_SHOWN:
        return ", ".join(names)
    return f"{', '.join(names[: _NAMES_SHOWN - 1])} and {len(names) - _NAMES_SHOWN + 1} more"


def _in_order(signature: str, input_names: Sequence[str], values: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
    if len(values) > len(input_names):
        raise TypeError(f"{signature} takes {len(input_names)} input(s), not {len(values)}")
    rest = input_names[len(values) :]
    for key in named:
        if key not in input_names:
            raise TypeError(f"{signature} has no input {key!r}{did_you_mean(key, input_names)}")
        if key not in rest:
            raise TypeError(f"{signature} got the input {key!r} twice")
    if absent := [key for key in rest if key not in named]:
        raise TypeError(f"{signature} is missing the input {_some_of([*map(repr, absent)])}")
    return [*values, *(named[key] for key in rest)]
