"""What both kinds of model share: named inputs, and a module that links functions on demand."""

from __future__ import annotations

from pyrtmod.dso.library import library_on
from pyrtmod.errors import did_you_mean
from pyrtmod.function import Function
from pyrtmod.module import NativeModule
from pyrtmod.tvm.calls import as_one_call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from pyrtmod.tvm.stream import Home


class ModelModule(NativeModule):
    """`signatures` has each function's input names."""

    def __init__(self, home: Home, signatures: Mapping[str, Sequence[str]], entry: str) -> None:
        lease = home.lease
        label, library = (lease.path, library_on(lease)) if lease else (None, None)
        super().__init__(label, library, signatures, entry)
        self.home = home
        self.signatures = signatures

    def has(self, name: str) -> bool:
        return name in self.signatures

    def function_of(
        self,
        name: str,
        run: Callable[[list[Any]], Any],
        prepare: Callable[[Sequence[Any]], list[Any]],
    ) -> Function:
        """`run` takes the inputs in order. `prepare` converts them once, for `bind`."""
        lease, inputs = self.home.lease, tuple(self.signatures[name])
        signature = f"{name}({', '.join(inputs)})"

        def call(*values: Any, **named: Any) -> Any:
            return as_one_call(lease, run, _in_order(signature, inputs, values, named))

        def bind(*values: Any) -> Callable[[], Any]:
            prepared = as_one_call(lease, prepare, _in_order(signature, inputs, values, {}))
            return lambda: as_one_call(lease, run, prepared)

        return Function(name, call, bind, signature, policy=self.home.policy, input_names=inputs)


def _in_order(
    signature: str, input_names: Sequence[str], values: tuple[Any, ...], named: dict[str, Any]
) -> list[Any]:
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
