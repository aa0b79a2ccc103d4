"""What keeps native code safe among threads, forks, signals and the collector.

This file has the part that `import pyrtmod` needs, and imports the others on first use.
"""

from __future__ import annotations

import os
from _thread import RLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.guards.scopes import HeldSignals as HeldSignals
    from pyrtmod.guards.threads import in_subinterpreter as in_subinterpreter
    from pyrtmod.guards.threads import is_main_thread as is_main_thread
    from pyrtmod.guards.threads import os_threads as os_threads
    from pyrtmod.guards.threads import thread as thread
else:

    def __getattr__(name):
        if name == "HeldSignals":
            from pyrtmod.guards import scopes as home
        elif name in ("in_subinterpreter", "is_main_thread", "os_threads", "thread"):
            from pyrtmod.guards import threads as home
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(home, name))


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


def python_api(name: str, result: Any, *parameters: Any) -> Any:
    """A function of Python's C API, without changing the types that others set on `pythonapi`."""
    import ctypes

    function = ctypes.pythonapi[name]  # a new object, unlike the attribute
    function.restype, function.argtypes = result, parameters
    return function
