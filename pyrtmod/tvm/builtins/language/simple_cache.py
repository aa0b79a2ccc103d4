"""The cache of a single sequence, behind `nn.KVCache`."""

from collections.abc import Iterable
from typing import Any

from pyrtmod.arrays.tensor import Tensor, allocate, copy_into, empty, moved, rows
from pyrtmod.tvm.builtins.language.sequences import is_on_another_device
from pyrtmod.tvm.builtins.table import (
    Table,
    array_of,
    instance,
    integer,
    integer_within,
    integers,
    positive,
    tensor_for,
)

TABLE = Table()


class KVCache:
    """Rows that are appended to one growing array."""

    def __init__(self, data: Tensor) -> None:
        self.data = data
        self.filled = 0
        self.cursor = 0  # where a window writes next

    def __repr__(self) -> str:
        return f"<KVCache {self.data.dtype}{[self.filled, *self.data.shape[1:]]}>"

    def checked(self, value: Any) -> Tensor:
        tensor = tensor_for("the rows", value)
        shape = (tensor.shape[0] if tensor.shape else 1, *self.data.shape[1:])
        return array_of(tensor, "the rows", shape, self.data.dtype)

    def write(self, position: int, new: Tensor, start: int, end: int) -> None:
        """Put `new[start:end]` at `position`, making room if need be."""
        if is_on_another_device(new, self.data.driver):  # as `SequenceState.follow` explains
            self.data = moved(self.data, new.driver)
        old, needed = self.data, position + end - start
        if needed > old.shape[0]:
            shape = (max(needed, 2 * old.shape[0]), *old.shape[1:])
            self.data = allocate(shape, old.dtype, driver=old.driver, zeroed=True)
            copy_into(rows(self.data, 0, old.shape[0]), old)
        copy_into(rows(self.data, position, end - start), rows(new, start, end - start))


def _simple(value: object) -> KVCache:
    return instance(value, KVCache, "a cache from attention_kv_cache_create")


@TABLE.builtin
def attention_kv_cache_create(initial: Any, reserved_shape: Any, filled: int) -> KVCache:
    """A negative `filled` counts all the rows of `initial`."""
    shape = integers(reserved_shape, "the reserved shape")
    positive(len(shape), "the number of dimensions")
    initial = tensor_for("the rows", initial)
    cache = KVCache(empty(shape, initial.dtype, device=initial.device))
    attention_kv_cache_append(cache, initial)
    if integer(filled, "the number of filled rows") >= 0:
        count = integer_within(filled, "the number of filled rows", 0, cache.data.shape[0])
        cache.filled = cache.cursor = count
    return cache


@TABLE.builtin
def attention_kv_cache_append(cache: KVCache, value: Any) -> KVCache:
    new = _simple(cache).checked(value)
    cache.write(cache.filled, new, 0, new.shape[0])
    cache.filled += new.shape[0]
    return cache


@TABLE.builtin
def attention_kv_cache_update(cache: KVCache, value: Any) -> KVCache:
    new = _simple(cache).checked(value)
    if new.shape[0] != cache.filled:
        raise ValueError(f"an update replaces all {cache.filled} rows, not {new.shape[0]}")
    cache.write(0, new, 0, cache.filled)
    return cache


@TABLE.builtin
def attention_kv_cache_window_override(cache: KVCache, value: Any, window: int) -> KVCache:
    return attention_kv_cache_window_override_with_sinks(cache, value, window, 0)


@TABLE.builtin
def attention_kv_cache_window_override_with_sinks(cache: KVCache, value: Any, window: int, sinks: int) -> KVCache:
    """Append until there are `window` rows, then overwrite the oldest after the first `sinks`."""
    new, window = _simple(cache).checked(value), positive(window, "the window")
    sinks = integer_within(sinks, "the number of sinks", 0, window)
    count = integer_within(new.shape[0], "the number of new rows", 0, window - sinks)
    cursor = min(cache.cursor, window)
    fitting, filled = min(count, window - cursor), min(cache.filled + count, window)
    cache.write(cursor, new, 0, fitting)
    cache.cursor = cursor + fitting
    if fitting < count:
        cache.write(sinks, new, fitting, count)
        cache.cursor = sinks + count - fitting
    cache.write(filled, new, 0, 0)  # after plain appends, the cursor lags behind what is filled
    cache.filled = filled
    return cache


@TABLE.builtin
def attention_kv_cache_view(cache: KVCache, shape: Any = None) -> Tensor:
    data = _simple(cache).data
    filled = (cache.filled, *data.shape[1:])
    if shape is not None and integers(shape, "the shape") != filled:
        raise ValueError(f"the cache has the shape {filled}, not {integers(shape, 'the shape')}")
    return rows(data, 0, cache.filled)


@TABLE.builtin
def attention_kv_cache_array_popn(caches: Iterable[KVCache], count: int) -> None:
    checked = [_simple(cache) for cache in caches]
    for cache in checked:
        count = integer_within(count, "the number to pop", 0, cache.filled)
    for cache in checked:
        cache.filled -= count


@TABLE.builtin
def attention_kv_cache_array_clear(caches: Iterable[KVCache]) -> None:
    for cache in [_simple(cache) for cache in caches]:
        cache.filled = cache.cursor = 0
