"""The builtins that hold weights by name, in one cache for the process."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from pyrtmod.arrays.driver import driver_for
from pyrtmod.arrays.dtypes import Device
from pyrtmod.arrays.staging import obstacle
from pyrtmod.arrays.tensor import Tensor, copy_of, from_dlpack, moved
from pyrtmod.errors import NotFoundError, did_you_mean
from pyrtmod.module import Module
from pyrtmod.tvm.builtins.table import Table
from pyrtmod.tvm.conventions import FFI
from pyrtmod.tvm.params.load import load_params

TABLE = Table()
_of_the_cache = TABLE.under("vm.builtin.tensor_cache.")
_cache: dict[str, Tensor] = {}


@_of_the_cache
def get(name: str) -> Tensor | None:
    return _cache.get(name)


@_of_the_cache
def update(name: str, array: Any, override: bool = False) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a weight's name must be a str, not {type(name).__name__}")
    if name in _cache and not override:
        raise ValueError(f"{name!r} is in the tensor cache already; pass True to override it")
    tensor = from_dlpack(array)
    # Another library's array is always copied, so that sharing does not depend on its address.
    is_usable = tensor is array and not obstacle(tensor, FFI.alignment)
    _cache[name] = tensor if is_usable else copy_of(tensor)


@_of_the_cache
def remove(name: str) -> None:
    _cache.pop(name, None)


@_of_the_cache
def clear() -> None:
    _cache.clear()


@_of_the_cache
def load(path: str, device_type: int = 1, device_index: int = 0) -> None:
    driver = driver_for(Device(device_type, device_index))
    _cache.update({name: moved(weight, driver) for name, weight in load_params(path).items()})


@TABLE.builtin
def param_array_from_cache(prefix: str, count: int) -> tuple[Tensor, ...]:
    """`prefix_0`, `prefix_1` and so on; with a count of -1, as many as there are."""
    names = (f"{prefix}_{index}" for index in (itertools.count() if count == -1 else range(count)))
    return param_array_from_cache_by_name(itertools.takewhile(_cache.__contains__, names) if count == -1 else names)


@TABLE.builtin
def param_array_from_cache_by_name(names: Iterable[str]) -> tuple[Tensor, ...]:
    if isinstance(names, str):
        raise TypeError(f"expected a sequence of names, not the one name {names!r}")
    return tuple(map(_cached, names))


@TABLE.builtin
def param_array_from_cache_by_name_unpacked(*names: str) -> tuple[Tensor, ...]:
    return param_array_from_cache_by_name(names)


@TABLE.builtin
def param_module_from_cache(prefix: str, count: int) -> Module:
    return _module_of(param_array_from_cache(prefix, count))


@TABLE.builtin
def param_module_from_cache_by_name(names: Iterable[str]) -> Module:
    return _module_of(param_array_from_cache_by_name(names))


def _cached(name: str) -> Tensor:
    if name not in _cache:
        raise NotFoundError(f"the tensor cache has no {name!r}{did_you_mean(str(name), _cache)}")
    return _cache[name]


def _module_of(weights: tuple[Tensor, ...]) -> Module:
    return Module({"get_params": lambda: weights})
