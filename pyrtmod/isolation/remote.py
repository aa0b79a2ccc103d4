"""Requests that take and give values, and the parent's stand-ins for C values that stay in the worker."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

from pyrtmod.arrays.staging import Policy
from pyrtmod.errors import ClosedError
from pyrtmod.function import Function
from pyrtmod.isolation.marshal import Marshaller
from pyrtmod.isolation.messages import PLAIN_NUMBERS, RemoteData, RemoteObject, RemoteText, map_leaves
from pyrtmod.isolation.worker import KeptObject, Worker
from pyrtmod.resources.handle import Handle, InUse


def request_with_values(
    worker: Worker, activity: str, method: str, marshal: Callable[[Marshaller], Any], policy: Policy | None = None
) -> Any:
    """Have the worker run `method` on the arguments that `marshal` makes, and give its result."""
    with worker.lock.held():
        try:
            with InUse() as in_use:
                marshaller = Marshaller(worker, in_use, policy or Policy())
                result = request_run(worker, activity, method, marshal(marshaller), in_use)
                marshaller.finish()
        finally:
            worker.trim()
    return result


def request_run(worker: Worker, activity: str, method: str, arguments: Any, in_use: InUse | None = None) -> Any:
    """The same for `arguments` that are plain numbers, or that a marshaller made with the handles `in_use`.

    errno goes there and back, as if C ran here.
    """
    shared_size = None if in_use is None else worker.shared.size
    result, errno, moved = worker.request(activity, "run", method, arguments, shared_size, ctypes.get_errno())
    ctypes.set_errno(errno)
    for handle in in_use if in_use and moved else ():
        if isinstance(handle, RemotePointer) and handle.__data__.key in moved:
            handle.__data__ = handle.__data__._replace(address=moved[handle.__data__.key])
    return result if type(result) in PLAIN_NUMBERS else map_leaves(lambda leaf: _stand_in(worker, leaf), result)


def _stand_in(worker: Worker, leaf: Any) -> Any:
    if isinstance(leaf, RemoteData):
        return RemotePointer(worker, leaf)
    if isinstance(leaf, RemoteText):
        text = _RemoteBytes(leaf.content) if isinstance(leaf.content, bytes) else _RemoteStr(leaf.content)
        text.kept = worker.keep(leaf.key)
        return text
    return Handle(leaf.key, worker) if isinstance(leaf, RemoteObject) else leaf


class _RemoteText:
    """Passed back to its worker, it stands for its address there, as for `free`. Anywhere else it is text."""

    kept: KeptObject

    def __remote__(self, marshaller: Marshaller) -> RemoteObject | None:
        return RemoteObject(self.kept.key) if self.kept.token is marshaller.worker.token else None


class _RemoteBytes(bytes, _RemoteText):
    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self),)


class _RemoteStr(str, _RemoteText):
    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class RemotePointer(Handle):
    """A C pointer in a worker, or a structure or an array that lies there. It is dead once its worker is.

    It has the fields, elements, text and arithmetic that it would have in process, and each use is a request.
    """

    __slots__ = ("__data__",)  # a dunder, which no field can be called
    __data__: RemoteData

    def __init__(self, worker: Worker, data: RemoteData) -> None:
        super().__init__(data.key, worker)
        self.__data__ = data

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") or name not in self.__data__.hiding:
            return super().__getattribute__(name)
        return _apply(self, "getattr", name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_as_parameter_":  # ctypes and NumPy ask for such names
            raise AttributeError(f"{name!r} means nothing to a pointer of an isolated module")
        return _apply(self, "getattr", name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            _apply(self, "setattr", name, value)

    def __getitem__(self, index: Any) -> Any:
        return _apply(self, "getitem", _plain_index(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        _apply(self, "setitem", _plain_index(index), value)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(_apply(self, "list")))

    def __len__(self) -> int:
        return int(_apply(self, "len"))

    def __bool__(self) -> bool:
        return bool(self.__data__.address)

    def __int__(self) -> int:
        return self.__data__.address

    def __hash__(self) -> int:
        return hash(self.__data__.address)

    def __eq__(self, other: object) -> Any:
        own = self.__data__
        if isinstance(other, (bytes, bytearray, str)):
            return _apply(self, "equals", other if isinstance(other, str) else bytes(other))
        if not own.is_pointer:
            return self is other
        if isinstance(other, Function) and hasattr(other, "__remote__"):  # whose address only the worker knows
            return _apply(self, "equals", other)
        if isinstance(other, RemotePointer):
            return other.__data__.is_pointer and _place_of(self) == _place_of(other)
        return own.address == (other or 0) if other is None or type(other) is int else NotImplemented

    def __lt__(self, other: RemotePointer) -> bool:
        return int(self) < int(other)

    def __le__(self, other: RemotePointer) -> bool:
        return int(self) <= int(other)

    def __add__(self, count: int) -> Any:
        return _apply(self, "add", count)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return _apply(self, "subtract", other)

    def __bytes__(self) -> bytes:
        return bytes(_apply(self, "bytes"))

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        """The text up to the first NUL."""
        return str(_apply(self, "decode", encoding, errors))

    def __call__(self, *values: Any) -> Any:
        label = self.__data__.spelling

        def marshal(marshaller: Marshaller) -> Any:
            arguments = [marshaller.for_untyped(value, f"{label} argument {i}") for i, value in enumerate(values, 1)]
            return marshaller.for_storing(self, label), arguments

        return request_with_values(_worker_of(self), f"a call through {label}", "call_untyped", marshal)

    @property
    def value(self) -> Any:
        """The same pointer, which owns nothing."""
        return _apply(self, "value")

    def detach(self) -> Any:
        """Give up ownership and return the pointer, which is now the caller's to free."""
        pointer = _apply(self, "detach")
        self.close()
        return pointer

    def __repr__(self) -> str:
        data = self.__data__
        return "<Handle (released)>" if super().closed else f"<{data.spelling} {data.address:#x} in a worker>"

    def __exit__(self, *exception: object) -> None:
        super().close()

    def _require_open(self) -> None:
        """Handle's own would ask for `closed`, which may be a field."""
        if super().closed:
            is_released = self.__resource__.closed
            raise ClosedError("the handle was released" if is_released else "the handle's worker process is gone")


def _worker_of(pointer: RemotePointer) -> Worker:
    """Raises ClosedError if the pointer is closed or its worker is gone."""
    with InUse() as in_use:
        worker = in_use.add(pointer)
    assert isinstance(worker, Worker)
    return worker


def _place_of(pointer: RemotePointer) -> tuple[int, int]:
    return id(pointer.__resource__.owner), pointer.__data__.address


def _plain_index(index: Any) -> Any:
    return (index.start, index.stop, index.step) if isinstance(index, slice) else index


def _apply(pointer: RemotePointer, operation: str, *operands: Any) -> Any:
    label = pointer.__data__.spelling

    def marshal(marshaller: Marshaller) -> Any:
        return operation, *marshaller.for_storing((pointer, *operands), label)

    return request_with_values(_worker_of(pointer), f"a use of {label}", "apply", marshal)
