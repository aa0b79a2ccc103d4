"""The state of a recurrent model, with a short history for each sequence."""

from collections.abc import Sequence
from typing import Any

from pyrtmod.arrays.driver import Driver
from pyrtmod.arrays.tensor import Tensor, allocate, copy_into, copy_of, moved, part, rows
from pyrtmod.errors import CallError
from pyrtmod.tvm.builtins.language.sequences import ModelKernel, SequenceState
from pyrtmod.tvm.builtins.table import Table, instance, integer_within, positive, tensor_for

TABLE = Table()


class Ring:
    """Where one sequence's last few values lie."""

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
        getters: Sequence[ModelKernel],
        setters: Sequence[ModelKernel],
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

    def run(self, kernels: Sequence[ModelKernel], layer: int, index: int, value: Tensor) -> None:
        """A getter or a setter, for the sequences of this step."""
        self.follow(value)
        storage, rings = self.storage(layer, index), [ring for ring, _ in self.current_step()]
        slots = self.indices("slots", [ring.slot for ring in rings])
        newest = self.indices("newest", [ring.newest for ring in rings])
        kernels[index](storage, slots, newest, value)

    def move_to(self, driver: Driver) -> None:
        self.layers = [[moved(storage, driver) for storage in states] for states in self.layers]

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

    def begin(
        self, records: list[Ring], lengths: tuple[int, ...], parents: tuple[int, ...] | None
    ) -> list[tuple[Ring, int]]:
        if parents not in (None, tuple(parent for length in lengths for parent in range(-1, length - 1))):
            raise ValueError("an RNN state takes no token tree that branches: each token must follow the last")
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
    getters: Sequence[ModelKernel],
    setters: Sequence[ModelKernel],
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
