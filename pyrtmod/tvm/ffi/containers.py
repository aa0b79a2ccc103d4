"""The runtime's mutable lists and dicts, as Python sees them."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from pyrtmod.tvm.codec import ObjectReference


class NativeContainer:
    """A mutable container of the runtime: a tuple or dict of its content that knows its origin."""

    def remember(self, object_ref: ObjectReference) -> Any:
        self._object_ref = object_ref
        self._as_it_came = list(_parts_of(self))
        return self

    def original(self) -> ObjectReference | None:
        """None once Python has edited a dict in it: the callee must see the edit."""
        then, now = getattr(self, "_as_it_came", None), list(_parts_of(self))
        if then is None or len(now) != len(then) or not all(map(operator.is_, now, then)):
            return None
        return self._object_ref


class NativeList(NativeContainer, tuple[Any, ...]):
    plain_type = tuple  # what it becomes on the way to or from a worker process

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


class NativeDict(NativeContainer, dict[Any, Any]):
    plain_type = dict

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


def _parts_of(container: Any) -> Iterator[Any]:
    """Everything inside, at any depth."""
    for part in (*container, *container.values()) if isinstance(container, dict) else container:
        yield part
        if isinstance(part, (tuple, dict)):
            yield from _parts_of(part)
            yield Ellipsis  # its end, so that an entry moved out of it counts as an edit
