"""What both kinds of model share."""

from __future__ import annotations

from pyrtmod.dso.library import library_on
from pyrtmod.errors import did_you_mean
from pyrtmod.function import Function
from pyrtmod.module import NativeModule
from pyrtmod.tvm.kernel import ModelScope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any

    from pyrtmod.tvm.embedded import LoadContext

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


def as_one_call(library_handle: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    with ModelScope(library_handle):
        return function(*arguments)
