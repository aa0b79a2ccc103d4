"""The one lifetime rule: something native is released when the last use of its reference ends."""

from __future__ import annotations

import sys
from _functools import partial  # type: ignore[import-not-found]  # `functools` is slow
from _weakref import ref

from pyrtmod.process.c_api import immortalize
from pyrtmod.process.finalizers import finalizer
from pyrtmod.process.signals import log_unless_interruption

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any


class RepeatableReference:
    """Calls `release(*arguments)` once nothing refers to it, except at interpreter exit.

    If a signal cuts the release short, it is called again. `Reference` is for those that must not be.
    If the cycle collector finds it, `when_found` is called first, before it releases anything that it has found.
    """

    __slots__ = ("_finalizer", "_last")

    def __init__(
        self, release: Callable[..., object], *arguments: Any, when_found: Callable[[], object] | None = None
    ) -> None:
        # The cycle collector runs finalizers in no particular order, and a later one may still use
        # what is referred to here. So there this one only makes a last one, which dies after them all.
        self._last: list[Any] = []
        self._finalizer = finalizer(_let_go, release, arguments, self._last, when_found)
        # Only the collector clears this reference before the finalizer runs. It surely does so
        # only for one that has a callback, to an object no older than the finalizer.
        witness: set[None] = set()
        self._last += witness, ref(witness, id)


# Default arguments, because module globals may be gone at shutdown.
def _let_go(
    release: Callable[..., object],
    arguments: tuple[Any, ...],
    last: list[Any] | None = None,
    when_found: Callable[[], object] | None = None,
    exiting: Callable[[], bool] = sys.is_finalizing,
    keep: Callable[[object], object] = immortalize,
) -> None:
    if exiting():
        keep((release, arguments))
    elif last and last[1]() is None:
        if when_found is not None:
            when_found()
        last.append(finalizer(_let_go, release, arguments))
    else:
        release(*arguments)


class Reference(RepeatableReference):
    """Calls `release(*arguments)` once, when nothing refers to it, except at interpreter exit.

    A signal can cut a release that is written in Python short, but never a native one.
    """

    __slots__ = ()

    def __init__(self, release: Callable[..., object], *arguments: Any) -> None:
        # The iterator uses up its item and calls it in one step, with no signal handler between.
        super().__init__(_release_once, map(partial.__call__, [partial(release, *arguments)]))


def _release_once(once: Iterator[object]) -> None:
    try:
        next(once, None)
    except Exception as error:
        log_unless_interruption("releasing a native resource failed", error)
