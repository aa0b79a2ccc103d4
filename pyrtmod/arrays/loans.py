"""Python objects that native code holds past a call, and the queue that takes them back.

Native code may let go on any thread, or after Python has shut down, so letting go never runs
Python. It leaves a mark that `collect` finds later, on one of Python's own threads.
"""

from __future__ import annotations

import gc
from collections import deque

from pyrtmod.guards.claims import immortalize
from pyrtmod.guards.scopes import is_main_thread, thread

_OLD_LOANS_PER_ROUND = 32


class Loan:
    """Whatever an instance refers to stays alive until `is_returned()`."""

    __slots__ = ()

    def is_returned(self) -> bool:
        raise NotImplementedError

    def settle(self) -> None:
        """Free what the loan itself needed. Called once."""
        raise NotImplementedError


_recent: deque[Loan] = deque()
_old: deque[Loan] = deque()
immortalize((_recent, _old))  # exit handlers in C may still read what they were lent


def lend(loan: Loan) -> None:
    if _after_collection not in gc.callbacks:
        is_main_thread()  # imports what it needs now, not in the middle of a collection
        gc.callbacks.append(_after_collection)
    _recent.append(loan)


def collect(everything: bool = False) -> None:
    """Take back recent loans and a few old ones, so that a round's cost stays bounded."""
    if (_recent or _old) and not thread.is_foreign:
        _review(_old, len(_old) if everything else _OLD_LOANS_PER_ROUND)
        _review(_recent, len(_recent))


def _review(queue: deque[Loan], count: int) -> None:
    for _ in range(min(count, len(queue))):
        try:
            loan = queue.popleft()
        except IndexError:  # another thread is collecting too
            return
        returned = False
        try:
            returned = loan.is_returned()
        finally:
            if not returned:
                _old.append(loan)
        if returned:
            loan.settle()


def _after_collection(phase: str, details: dict[str, int]) -> None:
    if phase == "stop" and details["generation"] == 2 and is_main_thread():
        collect(everything=True)
