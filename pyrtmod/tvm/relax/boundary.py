"""How inputs enter a Relax function, and how its results leave."""

from __future__ import annotations

from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.pool import Storage
from pyrtmod.arrays.staging import Staging
from pyrtmod.arrays.tensor import Tensor, copy_of
from pyrtmod.errors import ARGUMENT_ERRORS, in_context
from pyrtmod.tvm.builtins.control import Closure
from pyrtmod.tvm.relax.functions import RelaxFunction
from pyrtmod.tvm.values import entering, is_number, scalar_tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    from pyrtmod.arrays.pool import StoragePool
    from pyrtmod.arrays.staging import Policy
    from pyrtmod.tvm.signature import Annotation, ModelSignature

_CPU_TARGETS = ("llvm", "c")


class Inputs:
    """Admits the inputs of the function `name`. Tensors go to the device of `pool`, unless declared for the CPU."""

    def __init__(self, name: str, signature: ModelSignature, pool: StoragePool, host_pool: StoragePool) -> None:
        self._name, self._pool, self._host_pool = name, pool, host_pool
        self._declared = [
            (f"{name}() input {input_name!r}", signature.annotations.get(index))
            for index, input_name in enumerate(signature)
        ]

    def admit(self, inputs: Sequence[Any], policy: Policy) -> tuple[list[Any], list[Staging]]:
        """The values for the model, and the stagings to finish after it has run. The last is the CPU's."""
        stagings = [Staging(policy, self._pool)]
        if self._pool.driver is not HOST:
            stagings.append(Staging(policy, self._host_pool))
        admitted = []
        for (label, annotation), value in zip(self._declared, inputs):  # noqa: B905 (a keyword is slow)
            try:
                admitted.append(_admitted(value, annotation, stagings, label))
            except ARGUMENT_ERRORS as error:
                raise in_context(error, label) from None
        return admitted, stagings

    def past_upper_bound(self, inputs: Sequence[Any], shortage: Exception) -> ValueError:
        """The library keeps no bounds, only storage of the size that they allow. So all suspects are named."""
        suspects = [
            f"{label} has {', '.join(lengths)}"
            for (label, annotation), value in zip(self._declared, inputs, strict=True)
            if (lengths := list(_symbolic_lengths(value, annotation)))
        ]
        subject = "; ".join(suspects) or f"{self._name}() has computed a length"
        return ValueError(f"{subject}, which is past an upper bound that the model was compiled with: {shortage}")


def _admitted(value: Any, annotation: Annotation | None, stagings: list[Staging], label: str) -> Any:
    if annotation is None or (type(value) is Tensor and len(stagings) == 1):
        return entering(value, stagings[0], label)
    if annotation.fields and isinstance(value, (tuple, list)) and len(value) == len(annotation.fields):
        fields = zip(value, annotation.fields, strict=True)
        return tuple([_admitted(item, field, stagings, label) for item, field in fields])
    staging = stagings[-1 if annotation.target in _CPU_TARGETS else 0]
    if annotation.shape == () and annotation.dtype and is_number(value):
        return scalar_tensor(value, annotation.dtype, staging.policy.alignment, staging.pool.driver)
    return entering(value, staging, label)


def _symbolic_lengths(value: Any, annotation: Annotation | None) -> Iterator[str]:
    if annotation is None:
        return
    shape = value.shape if type(value) is Tensor else value
    if isinstance(shape, tuple):
        for declared, length in zip(annotation.shape or (), shape, strict=False):
            if isinstance(declared, str):
                yield f"{declared} = {length}"
        for item, field in zip(shape, annotation.fields, strict=False):
            yield from _symbolic_lengths(item, field)
    elif isinstance(value, int):
        yield f"the value {value}"


def leaving(value: Any, inputs: Sequence[Any]) -> Any:
    """A result that shares memory with no input and no weight."""
    kind = type(value)
    if kind is Tensor:
        return value if type(value.owner) is Storage and not _owns_any(value.owner, inputs) else copy_of(value)
    if kind is tuple:
        return tuple([leaving(item, inputs) for item in value])
    if kind is Closure:
        inner, captured = value.function, leaving(value.captured, inputs)
        is_own = type(inner) is RelaxFunction
        return Closure(inner.with_model(len(captured)) if is_own else leaving(inner, inputs), captured)
    return value.with_model() if kind is RelaxFunction else value


def _owns_any(storage: Storage, values: Sequence[Any]) -> bool:
    for value in values:
        if type(value) is Tensor:
            if value.owner is storage:
                return True
        elif type(value) is tuple and _owns_any(storage, value):
            return True
    return False
