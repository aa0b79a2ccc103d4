"""The state of a recurrent model: for each sequence, a ring of its last few values."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pyrtmod.arrays.tensor import Tensor, allocate, copy_of, view
from pyrtmod.errors import CallError
from pyrtmod.tvm.builtins.language.arguments import (
    array,
    indices,
    instance,
    integer_within,
    positive,
)
from pyrtmod.tvm.builtins.language.sequences import SequenceState
from pyrtmod.tvm.builtins.table import Table

TABLE = Table()
Kernel = Callable[..., Any]


class Ring:
    def __init__(self, slot: int) -> None:
        self.slot = slot
        self.newest = 0
        self.undoable = 0
        self.length = 0


class Step(NamedTuple):
    growths: list[tuple[Ring, int]]
    slots: Tensor
    newest: Tensor


class RNNState(SequenceState[Ring, Step]):
    def __init__(
        self,
        layers: int,
        slots: int,
        history: int,
        getters: Sequence[Kernel],
        setters: Sequence[Kernel],
        initial: Sequence[Tensor],
    ) -> None:
        super().__init__()
        self.history, self.getters, self.setters, self.initial = history, getters, setters, initial
        self.layers = [
            [allocate((slots, history, *value.shape), value.dtype) for value in initial]
            for _ in range(layers)
        ]
        self._free = list(reversed(range(slots)))

    def __repr__(self) -> str:
        return f"<RNNState: {len(self.sequences)} sequence(s), room for {len(self._free)} more>"

    def storage(self, layer: int, state: int) -> Tensor:
        states = self.layers[integer_within(layer, "the layer", 0, len(self.layers) - 1)]
        return states[integer_within(state, "the state's index", 0, len(states) - 1)]

    def address(self, storage: Tensor, ring: Ring, age: int) -> int:
        size = storage.nbytes // (storage.shape[0] * self.history)
        return storage.address + (ring.slot * self.history + age) * size

    def create(self) -> Ring:
        if not self._free:
            raise CallError(
                f"the RNN state is full, with {len(self.sequences)} sequence(s); remove one"
            )
        ring = Ring(self._free.pop())
        for states in self.layers:
            for storage, value in zip(states, self.initial, strict=True):
                ctypes.memmove(self.address(storage, ring, 0), value.address, value.nbytes)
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
                source, target = self.address(storage, parent, 0), self.address(storage, child, 0)
                ctypes.memmove(target, source, storage.nbytes // storage.shape[0])
        if position != -1:
            self.pop(child, parent.length - position)
        return child

    def pop(self, record: Ring, count: int) -> None:
        count = integer_within(count, "the number to pop from the history", 0, record.undoable)
        record.length -= count
        record.undoable -= count
        record.newest = (record.newest - count) % self.history

    def begin(self, records: list[Ring], lengths: tuple[int, ...]) -> Step:
        return Step(
            list(zip(records, lengths, strict=True)),
            indices([ring.slot for ring in records]),
            indices([ring.newest for ring in records]),
        )

    def end(self, step: Step) -> None:
        for ring, count in step.growths:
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
        [copy_of(array(value, "an initial value")) for value in initial],
    )


def _batched(state: RNNState, storage: Tensor, value: Any, name: str) -> tuple[Tensor, ...]:
    """The arguments of a getter or a setter."""
    step = state.current_step()
    return storage, step.slots, step.newest, array(value, name)


@TABLE.builtin
def rnn_state_get(state: RNNState, layer: int, index: int, out: Any) -> None:
    storage = _rnn(state).storage(layer, index)
    state.getters[index](*_batched(state, storage, out, "the output"))


@TABLE.builtin
def rnn_state_set(state: RNNState, layer: int, index: int, value: Any) -> RNNState:
    storage = _rnn(state).storage(layer, index)
    state.setters[index](*_batched(state, storage, value, "the new state"))
    return state


@TABLE.builtin
def rnn_state_debug_get(state: RNNState, layer: int, index: int, sequence_id: int) -> Tensor:
    storage, ring = _rnn(state).storage(layer, index), state.find(sequence_id)
    address = state.address(storage, ring, ring.newest)
    return copy_of(view(storage, address, storage.shape[2:], storage.dtype))
