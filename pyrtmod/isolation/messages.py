"""What stands in a message for a value that cannot simply be pickled."""

from collections.abc import Callable
from typing import Any, NamedTuple

Route = tuple[int, ...]  # from the root through imports to a module


class SharedArray(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: str


class SharedBytes(NamedTuple):
    """Memory for a plain C pointer."""

    offset: int


class RemoteObject(NamedTuple):
    """Something that stays in the worker."""

    key: int


class StructBytes(NamedTuple):
    content: bytes


def map_leaves(convert: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `convert` applied to all that is not a plain tuple, list or dict."""
    kind = getattr(type(value), "plain_type", type(value))  # a subclass may ask to count as plain
    if kind in (tuple, list):
        return kind(map_leaves(convert, item) for item in value)
    if kind is dict:
        return {map_leaves(convert, key): map_leaves(convert, item) for key, item in value.items()}
    return convert(value)
