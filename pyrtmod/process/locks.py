"""Locks and state that a forked child does not inherit."""

from __future__ import annotations

import os
from _thread import RLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


_forks = 0


class ForkSafeLock:
    """A lock that a forked child never inherits in the locked state.

    Use it as `with lock.held():`. It is re-entrant, since finalizers can run anywhere.
    """

    __slots__ = ("_by_process",)

    def __init__(self) -> None:
        self._by_process: dict[int, RLock] = {}

    def held(self) -> RLock:
        return self._by_process.get(_forks) or self._by_process.setdefault(_forks, RLock())


def after_fork(reset: Callable[[], object]) -> None:
    """Run `reset` in every forked child, where the platform can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def _count_fork() -> None:
    global _forks
    _forks += 1


after_fork(_count_fork)
