"""What stands in a message for a value that cannot simply be pickled."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from pyrtmod.cabi.ffi.ctypes_types import type_of_class
from pyrtmod.cabi.ffi.stored_classes import flattened, rebuilt

PLAIN_NUMBERS = frozenset((int, float, bool, type(None)))
Route = tuple[int, ...]  # from the root through imports to a module
Reply = tuple[Any, int, dict[int, int]]  # a result, errno, and by their keys the new addresses of changed pointers


class ClassName(NamedTuple):
    """A ctypes class: by its C `spelling`, if the worker has that type, or else by its `layout`."""

    spelling: str
    layout: Any


def _name_of_class(cls: Any) -> ClassName:
    is_from_c_text = hasattr(cls, "__c_type__") or issubclass(cls, ctypes.Array)
    return ClassName(type_of_class(cls).name if is_from_c_text else "", flattened(cls, by_layout=True))


name_of_class: Callable[[Any], ClassName] = functools.lru_cache(256)(_name_of_class)


def class_named(name: ClassName, class_of: Callable[[str], Any]) -> Any:
    """`class_of` gives the module's class for a spelling, or raises TypeError or ValueError."""
    try:
        if name.spelling and name_of_class(own := class_of(name.spelling)).layout == name.layout:
            return own
    except (TypeError, ValueError):  # it is another module's type, or has no name
        pass
    return rebuilt(name.layout)


# From the parent


class MacroName(NamedTuple):
    name: str
    is_setter: bool


class MacroCall(NamedTuple):
    """Stands for what the macro under `key` gives for `arguments`."""

    key: int
    arguments: Any


class SharedArray(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...] | None = None
    readonly: bool = False


class SharedBuffer(NamedTuple):
    """It arrives as a memoryview of `size` bytes."""

    offset: int
    size: int
    format: str
    readonly: bool


class SharedBytes(NamedTuple):
    """Memory for a pointer whose type the parent has checked."""

    offset: int


class SharedData(NamedTuple):
    """A ctypes object, or `ctypes.byref` of it with the offset `reference`."""

    offset: int
    cls: ClassName
    reference: int | None


class KeptList(NamedTuple):
    """The present `items` of the list that the worker keeps under `key`."""

    key: int
    items: list[Any]


# In both directions


class CopiedData(NamedTuple):
    """The bytes of a ctypes object. A structure that a prototype describes needs no `cls`."""

    content: bytes
    cls: ClassName | None = None


class RemoteObject(NamedTuple):
    """Something that stays in the worker."""

    key: int


# From the worker


class RemoteData(NamedTuple):
    """A C pointer to `address`, or else a structure or an array that lies there.

    `hiding` has those of its fields that go before the attributes of the same name that a Handle has.
    """

    key: int
    address: int
    spelling: str
    is_pointer: bool
    hiding: tuple[str, ...] = ()


class RemoteText(NamedTuple):
    """A text result, whose address the worker remembers."""

    key: int
    content: bytes | str


class RemoteInitializer(NamedTuple):
    """Says that a macro stands for braces, which have no value until it is known what they initialize."""


def map_leaves(convert: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `convert` applied to all that is not a plain tuple, list or dict."""
    kind = getattr(type(value), "plain_type", type(value))  # a subclass may ask to count as plain
    if kind in (tuple, list):
        return kind(map_leaves(convert, item) for item in value)
    if kind is dict:
        return {map_leaves(convert, key): map_leaves(convert, item) for key, item in value.items()}
    return convert(value)
