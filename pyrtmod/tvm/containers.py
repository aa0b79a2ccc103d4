"""The runtime's mutable containers: a tuple or dict of their content that knows its origin."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from pyrtmod.tvm.codec import Reference


class NativeContainer:
    def remember(self, reference: Reference) -> Any:
        self._reference = reference
        self._as_it_came = list(_parts_of(self))
        return self

    def original(self) -> Reference | None:
        """None once Python has edited a dict in it: the callee must see the edit."""
        then, now = getattr(self, "_as_it_came", None), list(_parts_of(self))
        if then is None or len(now) != len(then) or not all(map(operator.is_, now, then)):
            return None
        return self._reference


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
