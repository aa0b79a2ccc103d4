"""Pointers to the structs of DLPack."""

from __future__ import annotations

from pyrtmod.arrays.exchange import as_tensor
from pyrtmod.arrays.tensor import dltensor_of
from pyrtmod.cabi.types.pointer_classes import CTYPES_DATA
from pyrtmod.cabi.types.pointers import Memory, Pointer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyrtmod.arrays.tensor import Tensor
    from pyrtmod.cabi.calls import Arguments
    from pyrtmod.cabi.types.base import Naming


class TensorPointer(Pointer):
    """A pointer to one of DLPack's structs, which is made for any array."""

    @property
    def is_managed(self) -> bool:
        """Whether C takes a reference of its own, which it gives back through the deleter."""
        return self.target.name != "DLTensor"

    @property
    def is_versioned(self) -> bool:
        return self.target.name.endswith("Versioned")

    def tensor_of(self, value: Any) -> Tensor | None:
        tensor = None if isinstance(value, CTYPES_DATA) else as_tensor(value)
        can_say_so = self.is_versioned if self.is_managed else self.const
        if tensor and tensor.readonly and not can_say_so:
            raise TypeError(f"the array is read-only, which {self} cannot express")
        return tensor

    def annotation(self, result: bool = False, name_of: Naming | None = None) -> str:
        return super().annotation(result, name_of) if result else "typing.Any"

    def address_for(self, value: Any, call: Arguments) -> int:
        if (tensor := self.tensor_of(value)) is None:
            return super().address_for(value, call)
        call.kept.append(Memory(tensor.data_ptr, None, tensor))
        if self.is_managed:
            call.add_loan(tensor, self.is_versioned)
        return dltensor_of(tensor)
