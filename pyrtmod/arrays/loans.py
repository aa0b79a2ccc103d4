"""Python objects that native code holds past a call, and the queue that takes them back.

Native code may let go on any thread, or after Python has shut down, so letting go never runs
Python. It leaves a mark that `collect` finds later, on one of Python's own threads.
"""

import gc
from collections import deque
from itertools import islice

from pyrtmod.process.c_api import immortalize
from pyrtmod.process.call_state import thread
from pyrtmod.process.finalizers import finalizer
from pyrtmod.process.signals import is_main_thread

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
_lasting: deque[Loan] = deque()
# A Python function in gc.callbacks would swallow Ctrl-C. The collector stores its report here
# instead, and so drops the finalizer that lay in the report's place.
_reports: dict[str, object] = {}
immortalize((_recent, _old, _lasting, _reports))  # C's exit handlers may read what they were lent


def lend(loan: Loan, lasting: bool = False) -> None:
    """A `lasting` loan costs calls nothing: only others like it and full collections look at it."""
    if _reports.__setitem__ not in gc.callbacks:
        _await_collection()
        gc.callbacks.append(_reports.__setitem__)
    if lasting and not thread.is_foreign:
        _review(_lasting, 2, _lasting)  # more than are added, so that they cannot pile up
    (_lasting if lasting else _recent).append(loan)


def collect(everything: bool = False) -> None:
    """Take back recent loans and a few old ones, so that a round's cost stays bounded."""
    if (_recent or _old) and not thread.is_foreign:
        _review(_old, len(_old) if everything else _OLD_LOANS_PER_ROUND, _old)
        _review(_recent, len(_recent), _old)


def _review(queue: deque[Loan], count: int, unreturned: deque[Loan]) -> None:
    # No signal handler runs between a `for` taking a loan and the `try`, as one can after a call.
    try:
        for loan in islice(iter(queue.popleft, None), min(count, len(queue))):
            returned = False
            try:
                returned = loan.is_returned()
            finally:
                if not returned:
                    unreturned.append(loan)
            if returned:
                loan.settle()
    except IndexError:  # another thread is collecting too
        return


def _await_collection() -> None:
    _reports["stop"] = finalizer(_after_collection)


def _after_collection() -> None:
    report = _reports["stop"]
    if isinstance(report, dict):
        _await_collection()
        if report["generation"] == 2 and is_main_thread() and not thread.is_foreign:
            collect(everything=True)
            _review(_lasting, len(_lasting), _lasting)
