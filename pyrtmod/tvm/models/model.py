"""What both kinds of model share: named inputs, and a module that links functions on demand."""

from __future__ import annotations

from pyrtmod.errors import did_you_mean
from pyrtmod.function import Function
from pyrtmod.module import Module
from pyrtmod.tvm.calls import as_one_call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from pyrtmod.dso.library import DSOLibrary


class ModelModule(Module):
    """`_signatures` has each function's input names."""

    _signatures: Mapping[str, Sequence[str]] = {}

    def function_names(self) -> list[str]:
        self._require_open()
        return sorted(self._signatures)

    def find_function(self, name: str) -> Callable[..., Any] | None:
        if name in self._signatures and name not in self._functions:
            self._functions.setdefault(name, self._link(name))
        return self._functions.get(name)

    def _has(self, name: str) -> bool:
        return name in self._signatures

    def _link(self, name: str) -> Function:
        raise NotImplementedError


def model_function(
    name: str,
    input_names: Sequence[str],
    library: DSOLibrary | None,
    run: Callable[[list[Any]], Any],
    prepare: Callable[[Sequence[Any]], list[Any]],
) -> Function:
    """`run` takes the inputs in order. `prepare` converts them once, for `bind`."""
    signature = f"{name}({', '.join(input_names)})"

    def in_order(values: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        if len(values) > len(input_names):
            raise TypeError(f"{signature} takes {len(input_names)} input(s), not {len(values)}")
        rest = input_names[len(values) :]
        for key in named:
            if key not in input_names:
                raise TypeError(f"{signature} has no input {key!r}{did_you_mean(key, input_names)}")
            if key not in rest:
                raise TypeError(f"{signature} got the input {key!r} twice")
        if absent := [key for key in rest if key not in named]:
            raise TypeError(f"{signature} is missing the input {', '.join(map(repr, absent))}")
        return [*values, *(named[key] for key in rest)]

    def call(*values: Any, **named: Any) -> Any:
        return as_one_call(library, run, in_order(values, named))

    def bind(*values: Any) -> Callable[[], Any]:
        inputs = as_one_call(library, prepare, in_order(values, {}))
        return lambda: as_one_call(library, run, inputs)

    function = Function(name, call, bind, signature)
    function.input_names = tuple(input_names)
    return function
