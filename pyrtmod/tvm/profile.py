"""Time one run of a model, kernel by kernel."""

from __future__ import annotations

from time import perf_counter

from pyrtmod.arrays.driver import HOST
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

    A row has `name`, `calls`, `seconds` and `share`. The profile's `seconds` is the whole run, and
    `outside_seconds` the part that is in no row.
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


class _Recording:
    def __init__(self) -> None:
        self.rows: dict[str, Row] = {}
        self.untimed = 0.0  # seconds that do not count, such as those of the timing itself
        self.accounted = 0.0  # those, and the ones that rows have; a row around them leaves them out


class _Current(ThreadLocal):  # type: ignore[misc]
    recording: _Recording | None = None


_current = _Current()


def record(run: Callable[[], object]) -> Profile:
    """Call `run`, and give a row for each `timed` function that it calls on this thread."""
    outer, recording = _current.recording, _Recording()
    try:
        _current.recording = recording
        started = perf_counter()
        run()
        seconds = perf_counter() - started
    finally:
        _current.recording = outer
    return Profile(list(recording.rows.values()), seconds - recording.untimed)


def timed(name: str | None, function: Callable[..., Any], driver: Driver) -> Callable[..., Any]:
    """`function`, which counts for the row `name` until `driver` has done its work. None is outside all rows."""
    is_queued = driver is not HOST

    def call(*arguments: Any) -> Any:
        entered = perf_counter()
        recording = _current.recording
        if recording is None:
            return function(*arguments)
        before, started = recording.accounted, perf_counter()
        result = function(*arguments)
        if is_queued:
            driver.synchronize()
        seconds = perf_counter() - started
        if name is not None:
            row = recording.rows.get(name) or recording.rows.setdefault(name, Row(name))
            row.calls += 1
            row.seconds += seconds - (recording.accounted - before)
        whole = perf_counter() - entered
        recording.untimed += whole - seconds
        recording.accounted = before + whole
        return result

    return call


def untimed(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` with the clock stopped, since later runs will not need it."""
    recording = _current.recording
    if recording is None:
        return function(*arguments)
    started = perf_counter()
    try:
        _current.recording = None
        return function(*arguments)
    finally:
        _current.recording = recording
        seconds = perf_counter() - started
        recording.untimed += seconds
        recording.accounted += seconds
