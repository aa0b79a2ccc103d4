"""The state that a model keeps from step to step, but for the paged KV cache's own part.

The `kv_state_*` builtins serve that cache and the RNN state. `nn.KVCache` has a single sequence.
"""

from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.memory import Driver
from pyrtmod.arrays.tensor import Tensor, allocate, copy_into, copy_of, empty, part, rows, transfer
from pyrtmod.errors import CallError, NotFoundError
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
Record = TypeVar("Record")
Step = TypeVar("Step")
Kernel = Callable[..., Any]
_INT32 = DataType("int32")


class SequenceState(Generic[Record, Step]):
    """A `Record` for each sequence, and the `Step` from `begin_forward` to `end_forward`.

    An operation that raises has changed nothing.
    """

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.sequences: dict[int, Record] = {}
        self.running: tuple[int, ...] = ()
        self.step: Step | None = None
        self._indices: dict[object, tuple[Tensor, list[int]]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError(
            f"a {type(self).__name__} belongs to the process that made it: it cannot be pickled, "
            "copied, or returned from an isolated module"
        )

    def find(self, sequence_id: int) -> Record:
        return self.sequences[self.known(sequence_id)]

    def known(self, sequence_id: int) -> int:
        number = integer(sequence_id, "a sequence id")
        if number not in self.sequences:
            raise NotFoundError(f"there is no sequence {number}; kv_state_add_sequence makes one")
        return number

    def unused(self, sequence_id: int) -> int:
        number = integer(sequence_id, "a sequence id")
        if number in self.sequences:
            raise ValueError(f"there already is a sequence {number}")
        return number

    def current_step(self) -> Step:
        if self.step is None:
            raise CallError("no step is under way: call kv_state_begin_forward before the model")
        return self.step

    def leave_step(self) -> None:
        self.running, self.step = (), None

    def invalidate(self, sequence_id: int) -> None:
        """A step must not write to memory that one of its sequences has given up."""
        if sequence_id in self.running:
            self.leave_step()

    def indices(self, role: object, values: list[int], height: int = 1) -> Tensor:
        """An array for the kernels. Each role keeps its Tensor for as long as the length stays."""
        tensor, known = self._indices.get(role, (None, ()))
        if tensor is None or len(values) != len(known):
            shape = (height, len(values) // height) if height > 1 else (len(values),)
            tensor = allocate(shape, _INT32, driver=self.driver)
        if values != known:
            words = array("i", values)
            transfer(tensor, words.buffer_info()[0], gather=False)
            self._indices[role] = tensor, values
        return tensor

    def create(self) -> Record:
        raise NotImplementedError

    def release(self, record: Record) -> None:
        raise NotImplementedError

    def fork(self, parent: Record, position: int) -> Record:
        raise NotImplementedError

    def pop(self, record: Record, count: int) -> None:
        raise NotImplementedError

    def begin(self, records: list[Record], lengths: tuple[int, ...]) -> Step:
        raise NotImplementedError

    def end(self, step: Step) -> None:
        """What remains to be done once the model has run."""


def _state(value: object) -> SequenceState[Any, Any]:
    return instance(value, SequenceState, "a paged KV cache or an RNN state")


@TABLE.builtin
def kv_state_add_sequence(cache: object, sequence_id: int) -> None:
    state = _state(cache)
    number = state.unused(sequence_id)
    state.sequences[number] = state.create()


@TABLE.builtin
def kv_state_remove_sequence(cache: object, sequence_id: int) -> None:
    state = _state(cache)
    state.release(state.sequences.pop(state.known(sequence_id)))
    state.invalidate(sequence_id)


@TABLE.builtin
def kv_state_clear(cache: object) -> None:
    for sequence_id in list(_state(cache).sequences):
        kv_state_remove_sequence(cache, sequence_id)


@TABLE.builtin
def kv_state_fork_sequence(cache: object, parent_id: int, child_id: int, position: int = -1) -> None:
    state = _state(cache)
    parent, number = state.find(parent_id), state.unused(child_id)
    state.sequences[number] = state.fork(parent, integer(position, "the position of a fork"))


@TABLE.builtin
def kv_state_popn(cache: object, sequence_id: int, count: int) -> None:
    state = _state(cache)
    state.pop(state.find(sequence_id), count)
    if count:
        state.invalidate(sequence_id)


@TABLE.builtin
def kv_state_begin_forward(cache: object, sequence_ids: Any, append_lengths: Any, token_tree: Any = None) -> None:
    state = _state(cache)
    ids = integers(sequence_ids, "sequence_ids")
    lengths = integers(append_lengths, "append_lengths")
    if not ids or len(ids) != len(lengths):
        raise ValueError(f"a step needs a length for each of its sequences, and at least one, not {lengths} for {ids}")
    if len(set(ids)) != len(ids):
        raise ValueError(f"a sequence can be in a step only once, not as in {ids}")
    positive(min(lengths), "each of append_lengths")
    if token_tree is not None:
        chains = tuple(parent for length in lengths for parent in range(-1, length - 1))
        if integers(token_tree, "token_tree") != chains:
            raise CallError("tree attention is not supported: each token must follow the last")
    state.step = state.begin([state.find(number) for number in ids], lengths)
    state.running = ids


@TABLE.builtin
def kv_state_end_forward(cache: object) -> None:
    state = _state(cache)
    if state.step is not None:
        state.end(state.step)
    state.leave_step()


class Ring:
    def __init__(self, slot: int) -> None:
        self.slot = slot
        self.newest = 0
        self.undoable = 0
        self.length = 0


class RNNState(SequenceState[Ring, list[tuple[Ring, int]]]):
    """For each sequence, a ring of its last few values."""

    def __init__(
        self,
        layers: int,
        slots: int,
        history: int,
        getters: Sequence[Kernel],
        setters: Sequence[Kernel],
        initial: Sequence[Tensor],
    ) -> None:
        super().__init__(initial[0].driver)
        self.history, self.getters, self.setters, self.initial = history, getters, setters, initial
        self.layers = [
            [allocate((slots, history, *value.shape), value.dtype, driver=self.driver) for value in initial]
            for _ in range(layers)
        ]
        self._free = list(reversed(range(slots)))

    def __repr__(self) -> str:
        return f"<RNNState: {len(self.sequences)} sequence(s), room for {len(self._free)} more>"

    def storage(self, layer: int, state: int) -> Tensor:
        states = self.layers[integer_within(layer, "the layer", 0, len(self.layers) - 1)]
        return states[integer_within(state, "the state's index", 0, len(states) - 1)]

    def value(self, storage: Tensor, ring: Ring) -> Tensor:
        """A view of the sequence's newest."""
        size = storage.nbytes // (storage.shape[0] * self.history)
        return part(storage, (ring.slot * self.history + ring.newest) * size, storage.shape[2:])

    def run(self, kernels: Sequence[Kernel], layer: int, index: int, value: Tensor) -> None:
        """A getter or a setter, for the sequences of this step."""
        storage, rings = self.storage(layer, index), [ring for ring, _ in self.current_step()]
        slots = self.indices("slots", [ring.slot for ring in rings])
        newest = self.indices("newest", [ring.newest for ring in rings])
        kernels[index](storage, slots, newest, value)

    def create(self) -> Ring:
        if not self._free:
            raise CallError(f"the RNN state is full, with {len(self.sequences)} sequence(s); remove one")
        ring = Ring(self._free.pop())
        for states in self.layers:
            for storage, value in zip(states, self.initial, strict=True):
                copy_into(self.value(storage, ring), value)
        return ring

    def release(self, record: Ring) -> None:
        self._free.append(record.slot)

    def fork(self, parent: Ring, position: int) -> Ring:
        earliest = parent.length - parent.undoable
        if position != -1:
            integer_within(position, "the position of a fork", earliest, parent.length)
        child = self.create()
        child.newest, child.undoable, child.length = parent.newest, parent.undoable, parent.length
        for states in self.layers:
            for storage in states:
                copy_into(rows(storage, child.slot), rows(storage, parent.slot))
        if position != -1:
            self.pop(child, parent.length - position)
        return child

    def pop(self, record: Ring, count: int) -> None:
        count = integer_within(count, "the number to pop from the history", 0, record.undoable)
        record.length -= count
        record.undoable -= count
        record.newest = (record.newest - count) % self.history

    def begin(self, records: list[Ring], lengths: tuple[int, ...]) -> list[tuple[Ring, int]]:
        return list(zip(records, lengths, strict=True))

    def end(self, step: list[tuple[Ring, int]]) -> None:
        for ring, count in step:
            ring.length += count
            # The states within a step of several tokens are never stored.
            ring.undoable = min(ring.undoable + 1, self.history - 1) if count == 1 else 0
            ring.newest = (ring.newest + 1) % self.history


def _rnn(value: object) -> RNNState:
    return instance(value, RNNState, "an RNN state")


@TABLE.builtin
def rnn_state_create(
    layers: int,
    max_sequences: int,
    history: int,
    getters: Sequence[Kernel],
    setters: Sequence[Kernel],
    initial: Sequence[Any],
) -> RNNState:
    if not 0 < len(initial) == len(getters) == len(setters):
        raise ValueError(
            "each state needs a getter, a setter and an initial value, but there are "
            f"{len(getters)}, {len(setters)} and {len(initial)}"
        )
    return RNNState(
        positive(layers, "the number of layers"),
        positive(max_sequences, "the number of sequences"),
        positive(history, "the length of the history"),
        tuple(getters),
        tuple(setters),
        [copy_of(tensor_for("an initial value", value)) for value in initial],
    )


@TABLE.builtin
def rnn_state_get(state: RNNState, layer: int, index: int, out: Any) -> None:
    _rnn(state).run(state.getters, layer, index, tensor_for("the output", out))


@TABLE.builtin
def rnn_state_set(state: RNNState, layer: int, index: int, value: Any) -> RNNState:
    _rnn(state).run(state.setters, layer, index, tensor_for("the new state", value))
    return state


@TABLE.builtin
def rnn_state_debug_get(state: RNNState, layer: int, index: int, sequence_id: int) -> Tensor:
    return copy_of(_rnn(state).value(state.storage(layer, index), state.find(sequence_id)))


class KVCache:
    """The cache behind `nn.KVCache`: rows that are appended to one growing array."""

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
