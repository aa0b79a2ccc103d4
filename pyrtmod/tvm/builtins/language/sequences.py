"""What the paged KV cache and the RNN state share: sequences, steps, and the `kv_state_*` builtins."""

from array import array
from collections.abc import Callable
from typing import Any, Generic, TypeGuard, TypeVar

from pyrtmod.arrays.driver import HOST, Driver
from pyrtmod.arrays.dtypes import DataType
from pyrtmod.arrays.tensor import Tensor, allocate, transfer
from pyrtmod.errors import CallError, NotFoundError
from pyrtmod.tvm.builtins.table import Table, instance, integer, integers, positive

TABLE = Table()
Record = TypeVar("Record")
Step = TypeVar("Step")
ModelKernel = Callable[..., Any]  # one that the model hands to its cache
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

    def follow(self, value: object) -> None:
        """Move to the device of `value`, a tensor from the model, if that is another than this one's.

        A state is made by a call without tensors, so only its first step shows where the model runs.
        """
        if is_on_another_device(value, self.driver):
            self.move_to(value.driver)
            self.driver, self._indices = value.driver, {}

    def move_to(self, driver: Driver) -> None:
        raise NotImplementedError

    def create(self) -> Record:
        raise NotImplementedError

    def release(self, record: Record) -> None:
        raise NotImplementedError

    def fork(self, parent: Record, position: int) -> Record:
        raise NotImplementedError

    def pop(self, record: Record, count: int) -> None:
        raise NotImplementedError

    def begin(self, records: list[Record], lengths: tuple[int, ...], parents: tuple[int, ...] | None) -> Step:
        """`parents` has the node in its sequence's tree that each token follows, if the tokens are guesses."""
        raise NotImplementedError

    def end(self, step: Step) -> None:
        """What remains to be done once the model has run."""


def is_on_another_device(value: object, driver: Driver) -> TypeGuard[Tensor]:
    """The CPU does not count, since its arrays are staged."""
    return type(value) is Tensor and value.driver is not driver and HOST not in (driver, value.driver)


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
    parents = None if token_tree is None else integers(token_tree, "token_tree")
    if parents is not None and len(parents) != sum(lengths):
        raise ValueError(f"token_tree needs a parent for each of the step's {sum(lengths)} tokens, not {len(parents)}")
    state.step = state.begin([state.find(number) for number in ids], lengths, parents)
    state.running = ids


@TABLE.builtin
def kv_state_end_forward(cache: object) -> None:
    state = _state(cache)
    if state.step is not None:
        state.end(state.step)
    state.leave_step()
