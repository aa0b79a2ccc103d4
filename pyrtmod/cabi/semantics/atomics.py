"""GCC's `__atomic` and `__sync` builtins, as calls of libatomic, which makes them truly atomic."""

from __future__ import annotations

import functools

from pyrtmod.cabi.definitions import BUILT_IN, SourceText
from pyrtmod.cabi.semantics.builtins import not_null
from pyrtmod.cabi.semantics.operations import address_of, converted, integer, size_of, stored, value_of
from pyrtmod.cabi.semantics.typed import Assign, Builtin, Call, Constant, Global, Steps, Typed, Variable
from pyrtmod.cabi.symbol_table import Export
from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.functions import Parameter, Signature
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.scalars import Integer
from pyrtmod.cabi.types.standard import BOOL, INT, INTEGERS, SIZE, integer_of_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.cabi.semantics.builtins import Expansion

LIBATOMIC = SourceText(BUILT_IN, 0, 0, "libatomic")  # the source of the functions that are found there
_STRONGEST = integer(5)  # __ATOMIC_SEQ_CST, which serves for any order that is asked for
_MEMORY = Pointer(VOID)


def _call(symbol: str, result: CType, *arguments: Typed) -> Typed:
    signature = Signature(Parameter(result), [Parameter(argument.type) for argument in arguments])
    return Call(signature, address_of(Global(Export(symbol, signature, False, LIBATOMIC))), list(arguments))


def _address(pointer: Typed) -> Typed:
    return Builtin(_MEMORY, not_null, [converted(pointer, _MEMORY)])


def _target(pointer: Typed) -> CType:
    type = value_of(pointer).type
    if not isinstance(type, Pointer):
        raise ValueError(f"an atomic operation needs a pointer, not {type}")
    return type.target


def _word(pointer: Typed) -> tuple[CType, Integer]:
    """The type that it points to, and the integer that libatomic takes for that."""
    target = _target(pointer)
    if not isinstance(target, (Integer, Pointer)):
        raise ValueError(f"this atomic operation needs an integer or a pointer, not {target}")
    return target, integer_of_size(target.size, False)


def _on_word(name: str, count: int, pointer: Typed, *arguments: Typed) -> Typed:
    """One that takes `count` values and gives one. Any further arguments are memory orders."""
    if len(arguments) < count:
        raise TypeError
    target, word = _word(pointer)
    values = (converted(converted(value, target), word) for value in arguments[:count])
    call = _call(
        f"__atomic_{name}_{word.size}", VOID if name == "store" else word, _address(pointer), *values, _STRONGEST
    )
    return call if name == "store" else converted(call, target)


def _on_memory(name: str, count: int, pointer: Typed, *arguments: Typed) -> Typed:
    """One that takes its values, of any type, through `count` further pointers."""
    if len(arguments) < count:
        raise TypeError
    size, pointers = Constant(SIZE, size_of(_target(pointer))), map(_address, (pointer, *arguments[:count]))
    if name == "compare_exchange":
        return _call(f"__atomic_{name}", BOOL, size, *pointers, _STRONGEST, _STRONGEST)
    return _call(f"__atomic_{name}", VOID, size, *pointers, _STRONGEST)


def _compare_exchange(pointer: Typed, expected: Typed, desired: Typed, *orders: Typed) -> Typed:
    desired = address_of(stored(converted(desired, _word(pointer)[0])))
    return _on_memory("compare_exchange", 2, pointer, expected, desired)


def _compare_and_swap(gives_value: bool, pointer: Typed, old: Typed, new: Typed) -> Typed:
    old = converted(old, _word(pointer)[0])
    seen = Variable(old.type)
    swap = Steps(Assign(seen, old), _compare_exchange(pointer, address_of(seen), new))
    return Steps(swap, seen) if gives_value else swap


def _as_flag(pointer: Typed) -> Typed:
    return converted(pointer, Pointer(INTEGERS["unsigned char"]))


def _fence(*order: Typed) -> Typed:
    return _call("atomic_thread_fence", VOID, Constant(INT, _STRONGEST.value))


_OPERATIONS = ("add", "sub", "and", "or", "xor", "nand")
ATOMICS: dict[str, Expansion] = {
    "__atomic_load_n": functools.partial(_on_word, "load", 0),
    "__atomic_store_n": functools.partial(_on_word, "store", 1),
    "__atomic_exchange_n": functools.partial(_on_word, "exchange", 1),
    "__atomic_compare_exchange_n": _compare_exchange,
    "__atomic_load": functools.partial(_on_memory, "load", 1),
    "__atomic_store": functools.partial(_on_memory, "store", 1),
    "__atomic_exchange": functools.partial(_on_memory, "exchange", 2),
    "__atomic_compare_exchange": functools.partial(_on_memory, "compare_exchange", 2),
    **{f"__atomic_fetch_{name}": functools.partial(_on_word, f"fetch_{name}", 1) for name in _OPERATIONS},
    **{f"__atomic_{name}_fetch": functools.partial(_on_word, f"{name}_fetch", 1) for name in _OPERATIONS},
    "__atomic_test_and_set": lambda flag, order: converted(_on_word("exchange", 1, _as_flag(flag), integer(1)), BOOL),
    "__atomic_clear": lambda flag, order: _on_word("store", 1, _as_flag(flag), integer(0)),
    "__atomic_thread_fence": _fence,
    "__atomic_signal_fence": _fence,
    **{f"__sync_fetch_and_{name}": functools.partial(_on_word, f"fetch_{name}", 1) for name in _OPERATIONS},
    **{f"__sync_{name}_and_fetch": functools.partial(_on_word, f"{name}_fetch", 1) for name in _OPERATIONS},
    "__sync_bool_compare_and_swap": functools.partial(_compare_and_swap, False),
    "__sync_val_compare_and_swap": functools.partial(_compare_and_swap, True),
    "__sync_lock_test_and_set": functools.partial(_on_word, "exchange", 1),
    "__sync_lock_release": lambda lock: _on_word("store", 1, lock, integer(0)),
    "__sync_synchronize": _fence,
}
