"""What a replay has in place of the values that differ from run to run.

A kernel's arguments can be packed once only if its tensors keep their descriptors. So each tensor
of a replay is a stand-in, which lasts, over memory that can be exchanged: for an input's at each
run, or for fresh memory when a tensor over the old has left the replay and is still in use.
"""

from __future__ import annotations

from ctypes import c_size_t
from sys import getrefcount

from pyrtmod.arrays.driver import HOST
from pyrtmod.arrays.pool import Storage
from pyrtmod.arrays.tensor import Tensor, copy_of, relocated, view
from pyrtmod.tvm.builtins.control import Closure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from pyrtmod.arrays.pool import StoragePool

_ONLY_OURS = 2  # references to a storage: its backing's, and the argument of getrefcount


def form_of(values: Iterable[Any], alignment: int, varying: list[Any]) -> tuple[object, ...] | None:
    """All that decides how a function treats `values`: shapes, dtypes, ints, and the types of the rest.

    What can vary within that form is added to `varying`. A tensor that would need staging has no form.
    """
    forms: list[object] = []
    for value in values:
        kind = type(value)
        if kind is Tensor:
            if value.alignment < alignment and (value.driver is HOST or value.offset or value.byte_strides):
                return None
            varying.append(value)
            forms.append(value.form)
        elif kind is tuple:
            items = form_of(value, alignment, varying)
            if items is None:
                return None
            forms.append(items)
        elif kind is int or kind is bool:
            forms.append((kind, value))
        else:
            varying.append(value)
            forms.append(kind)
    return tuple(forms)


class Cell:
    """Stands in for a value that the replay only passes on, such as a float or a KV cache."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def take(self, value: Any) -> None:
        self.value = value


class Backing:
    """The memory under some stand-ins. `value` is whose it is now: a Storage from `pool`, or a given Tensor."""

    __slots__ = ("value", "pool", "root", "_views", "_by_layout")

    def __init__(self, value: Storage | Tensor, root: Storage | Tensor, pool: StoragePool | None) -> None:
        self.value: Any = value
        self.pool = pool
        self.root = root  # stands in for `value` itself
        self._views: list[tuple[Storage | Tensor, c_size_t, int]] = []
        self._by_layout: dict[object, Tensor] = {}
        if isinstance(root, Tensor):
            self.add(root)
        else:
            self._views.append((root, c_size_t(), 0))

    def add(self, tensor: Tensor) -> Tensor:
        """Have a view of this memory move with it. Equal views are one."""
        shift = tensor.address - self.value.address
        kept = self._by_layout.setdefault((shift, tensor.form), tensor)
        if kept is tensor:
            self._views.append((tensor, c_size_t.from_address(tensor.dltensor), shift))  # DLTensor.data
        return kept

    def take(self, value: Storage | Tensor) -> None:
        self.value = value
        address = value.address
        for stand_in, data, shift in self._views:
            stand_in.address = data.value = address + shift


class StandIns:
    """Those of one replay. Its tensors are aligned to `alignment`, whatever memory is under them."""

    def __init__(self, alignment: int) -> None:
        self.alignment = alignment
        self.heaps: set[Tensor] = set()  # of symbolic lengths, which only planning reads and writes
        self.lent: set[Backing] = set()  # those whose memory has left the replay
        self._backings: dict[Storage | Tensor, Backing] = {}

    def for_given(self, value: Any, holders: list[Cell | Backing]) -> Any:
        """The stand-in for `value`. `holders` gets what will take each of its parts that `form_of` says vary."""
        kind = type(value)
        if kind is tuple:
            return tuple(self.for_given(item, holders) for item in value)
        if kind is int or kind is bool:
            return value
        if kind is not Tensor:
            holders.append(Cell(value))
            return holders[-1]
        tensor = view(None, value.address, value.shape, value.dtype, driver=value.driver)
        tensor.alignment = min(tensor.alignment, self.alignment)
        self._backings[tensor] = backing = Backing(value, tensor, None)
        holders.append(backing)
        return tensor

    def for_storage(self, storage: Storage, pool: StoragePool) -> Storage:
        stand_in = Storage(storage.address, storage.size, storage.driver, None)
        self._backings[stand_in] = Backing(storage, stand_in, pool)
        return stand_in

    def for_view(self, tensor: Tensor, source: Storage | Tensor) -> Tensor:
        """A view of a stand-in is one too. That of a constant needs none."""
        backing = self._backings.get(source)
        if backing is None:
            return tensor
        tensor = backing.add(tensor)
        tensor.alignment = min(tensor.alignment, self.alignment)
        self._backings[tensor] = backing
        return tensor

    def real(self, value: Any) -> Any:
        """What `value` stands for in this run. Others may keep that, and later runs then leave its memory alone."""
        kind = type(value)
        if kind is Tensor or kind is Storage:
            backing = self._backings.get(value)
            if backing is None:
                return copy_of(value) if value in self.heaps else value
            owner = backing.value
            if backing.pool is not None:
                self.lent.add(backing)
            elif value is not backing.root and type(owner.owner) is Storage:
                owner = owner.owner  # as for any view of a model's own tensor
            return owner if value is backing.root else relocated(value, owner, value.address)
        if kind is tuple:
            return tuple(map(self.real, value))
        if kind is Closure:
            return Closure(self.real(value.function), self.real(value.captured))
        return value.value if kind is Cell else value

    def reclaim(self) -> None:
        """Before a run: replace the memory that left in the last one, if anything still views it."""
        for backing in self.lent:
            if getrefcount(backing.value) > _ONLY_OURS:
                backing.take(backing.pool.take(backing.value.size))  # type: ignore[union-attr]
        self.lent.clear()
