"""Time one run of a model, kernel by kernel."""

from __future__ import annotations

from time import perf_counter

from pyrtmod.errors import printable
from pyrtmod.process.threads import ThreadLocal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from pyrtmod.arrays.driver import Driver

_OUTSIDE = "(outside kernels)"


class Row:
    """One kernel: its `name`, its `calls`, their `seconds` in all, and that as a `share` of the run, from 0 to 1."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.calls = 0
        self.seconds = self.share = 0.0

    def __repr__(self) -> str:
        return f"Row(name={self.name!r}, calls={self.calls}, seconds={self.seconds:.3g}, share={self.share:.3f})"


class Profile:
    """Where the time of one run went. It prints as a table, and is a sequence of its `rows`, the slowest first.

    `seconds` is the whole run, and `outside_seconds` the part of it that no row has.
    """

    def __init__(self, rows: list[Row], seconds: float) -> None:
        self.rows = sorted(rows, key=lambda row: -row.seconds)
        self.seconds = seconds
        self.outside_seconds = seconds - sum(row.seconds for row in rows)
        for row in rows:
            row.share = row.seconds / seconds

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Row:
        return self.rows[index]

    def __repr__(self) -> str:
        lines = [(printable(row.name), str(row.calls), row.seconds) for row in self.rows]
        lines += (_OUTSIDE, "", self.outside_seconds), ("total", str(sum(row.calls for row in self)), self.seconds)
        width = max(len(name) for name, _, _ in lines)
        table = [f"{'kernel':<{width}}  {'calls':>6}  {'time':>9}  {'share':>6}"]
        for name, calls, seconds in lines:
            table.append(f"{name:<{width}}  {calls:>6}  {_duration(seconds):>9}  {seconds / self.seconds:>6.1%}")
        return "\n".join(table)


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


class _Recording(ThreadLocal):  # type: ignore[misc]
    rows: dict[str, Row] | None = None  # None unless a run on this thread is being timed
    accounted = 0.0  # seconds that a row has, or that do not count; a row around them leaves them out
    untimed = 0.0


_recording = _Recording()


def record(run: Callable[[], object]) -> Profile:
    """Call `run`, and give a row for each `timed` function that it calls."""
    outer, untimed_before = _recording.rows, _recording.untimed
    rows: dict[str, Row] = {}
    try:
        _recording.rows = rows
        started = perf_counter()
        run()
        seconds = perf_counter() - started
    finally:
        _recording.rows = outer
    return Profile(list(rows.values()), seconds - (_recording.untimed - untimed_before))


def timed(name: str | None, function: Callable[..., Any], driver: Driver) -> Callable[..., Any]:
    """`function`, which counts for the row `name` until `driver` has done its work. None is outside all rows."""

    def call(*arguments: Any) -> Any:
        rows = _recording.rows
        if rows is None:
            return function(*arguments)
        before, started = _recording.accounted, perf_counter()
        result = function(*arguments)
        driver.synchronize()
        seconds = perf_counter() - started
        if name is not None:
            row = rows.get(name) or rows.setdefault(name, Row(name))
            row.calls += 1
            row.seconds += seconds - (_recording.accounted - before)
        _recording.accounted = before + seconds
        return result

    return call


def untimed(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` with the clock stopped, since later runs will not need it."""
    rows = _recording.rows
    if rows is None:
        return function(*arguments)
    started = perf_counter()
    try:
        _recording.rows = None
        return function(*arguments)
    finally:
        _recording.rows = rows
        seconds = perf_counter() - started
        _recording.untimed += seconds
        _recording.accounted += seconds
