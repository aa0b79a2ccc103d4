"""A model function's inputs and result, as its library declares them."""

from __future__ import annotations

from functools import cached_property

from pyrtmod.arrays.dtypes import DataType
from pyrtmod.errors import did_you_mean

TYPE_CHECKING = False
if TYPE_CHECKING:
    import inspect
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

_NAMES_SHOWN = 6


class Annotation:
    """A type as TVM writes it, such as `R.Tensor((n, 8), dtype="float32")`.

    What the text leaves open is None.
    """

    def __init__(self, text: str) -> None:
        self.text = _plainly(text)

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Annotation) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    @cached_property
    def shape(self) -> tuple[int | str, ...] | None:
        """A tensor's lengths, or a shape's. One that is symbolic is its formula, such as "n * 2"."""
        lengths = next(iter(self._arguments_of("Tensor", "Shape")), "")
        if not lengths.startswith(("(", "[")):
            return None
        return tuple(int(length) if length.isdecimal() else length.strip('"') for length in _items(lengths))

    @cached_property
    def dtype(self) -> DataType | None:
        try:
            return DataType(self._keyword("dtype"))
        except ValueError:
            return None

    @cached_property
    def target(self) -> str | None:
        """The kind of a tensor's virtual device, such as "llvm" or "opencl"."""
        return self._keyword("vdevice").partition(":")[0] or None

    @cached_property
    def fields(self) -> list[Annotation]:
        """The items of a tuple."""
        return [Annotation(field) for field in self._arguments_of("Tuple")]

    def _arguments_of(self, *kinds: str) -> list[str]:
        kind, bracket, rest = self.text.partition("(")
        return _items(bracket + rest) if kind.rpartition(".")[2] in kinds else []

    def _keyword(self, name: str) -> str:
        pairs = (argument.partition("=") for argument in self._arguments_of("Tensor"))
        return next((value.strip('"') for key, _, value in pairs if key == name), "")


def _plainly(text: str) -> str:
    """Within a tuple TVM writes a length as `T.int64(8)`, and elsewhere as `8`."""
    plain, *pieces = text.replace("T.Tuple(", "R.Tuple(").split("T.int64(")
    for piece in pieces:
        number, _, rest = piece.partition(")")
        plain += number + rest if number.isdecimal() else f"T.int64({piece}"
    return plain


def _items(bracketed: str) -> list[str]:
    """What the commas of the outermost brackets separate."""
    items, depth, start = [], 0, 1
    for index, character in enumerate(bracketed):
        depth += (character in "([") - (character in ")]")
        if not depth or (depth == 1 and character == ","):
            items.append(bracketed[start:index].strip())
            start = index + 1
    return [item for item in items if item]


class ModelSignature(list[str]):
    """The names of a function's inputs. `annotations` has, by position, the types that are declared."""

    def __init__(
        self, names: Iterable[str], annotations: Mapping[int, Annotation], result: Annotation | None = None
    ) -> None:
        super().__init__(names)
        self.annotations = annotations
        self.result = result

    def __str__(self) -> str:
        types = self.annotations
        inputs = ", ".join(f"{name}: {types[index]}" if index in types else name for index, name in enumerate(self))
        return f"({inputs}) -> {self.result}" if self.result else f"({inputs})"

    def for_python(self) -> inspect.Signature:
        """A name that no parameter can have is replaced, and that input then has only a position."""
        from inspect import Parameter, Signature
        from keyword import iskeyword

        parameters: dict[str, Parameter] = {}
        kind: Any = Parameter.POSITIONAL_OR_KEYWORD
        for index, name in reversed(list(enumerate(self))):
            if not name.isidentifier() or iskeyword(name) or self.index(name) != index:
                name, kind = f"arg{index}", Parameter.POSITIONAL_ONLY
                while name in self:
                    name += "_"
            parameters[name] = Parameter(name, kind, annotation=self.annotations.get(index, Parameter.empty))
        return Signature([*reversed(parameters.values())], return_annotation=self.result or Signature.empty)

    def in_order(self, function: str, values: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        """All the inputs of a call to `function` by position, or a TypeError."""
        title, rest = f"{function}({_some_of(self)})", self[len(values) :]
        if len(values) > len(self):
            raise TypeError(f"{title} takes {len(self)} input(s), not {len(values)}")
        for key in sorted(named.keys() - rest):
            if key in self:
                raise TypeError(f"{title} got the input {key!r} twice")
            raise TypeError(f"{title} has no input {key!r}{did_you_mean(key, self)}")
        if absent := [repr(key) for key in rest if key not in named]:
            raise TypeError(f"{title} is missing the input {_some_of(absent)}")
        return (*values, *map(named.__getitem__, rest))


def _some_of(names: Sequence[str]) -> str:
    """A model that takes its weights as inputs has hundreds."""
    if len(names) <= _NAMES_SHOWN:
        return ", ".join(names)
    return f"{', '.join(names[: _NAMES_SHOWN - 1])} and {len(names) - _NAMES_SHOWN + 1} more"
