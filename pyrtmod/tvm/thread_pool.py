"""Run a kernel's parallel regions on parked threads. Tasks are native and release the GIL."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from _queue import SimpleQueue
from collections import deque
from operator import methodcaller
from time import perf_counter

from pyrtmod.arrays.allocator import libc
from pyrtmod.errors import CallError
from pyrtmod.process.call_state import reads_status, thread
from pyrtmod.process.locks import ForkSafeLock, after_fork
from pyrtmod.process.signals import is_interruption, uninterrupted_entry
from pyrtmod.process.threads import in_subinterpreter, os_threads, start_thread
from pyrtmod.tvm.backend_api import stop_if_interrupted
from pyrtmod.tvm.host import current_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _thread import LockType
    from collections.abc import Callable

    from pyrtmod.tvm.host import Host

MAX_THREADS = 1024
# Waking a thread and passing the GIL around takes tens of microseconds; less work runs in place.
_WORTH_SHARING_SECONDS = 250e-6
_Task = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_Group = ctypes.c_int64 * 2  # a word for the host's own use, then the task count
_ALONE = _Group(0, 1)
_ENDED = sys.maxsize  # as a count of barriers
if sys.platform == "linux":
    _current_cpu = ctypes.PYFUNCTYPE(ctypes.c_int)(("sched_getcpu", libc))

_lock = ForkSafeLock()
_workers: list[_Worker] = []
_teams: dict[int, _Team] = {}


@functools.cache
def thread_count() -> int:
    """PYRTMOD_NUM_THREADS, or the CPUs that this process may use; read once."""
    text = os.environ.get("PYRTMOD_NUM_THREADS", "").strip()
    if text and not (text.isdecimal() and 1 <= int(text) <= MAX_THREADS):
        raise ValueError(f"PYRTMOD_NUM_THREADS must be from 1 to {MAX_THREADS}, not {text!r}")
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(text or cpus or 1)


for _reset in (_workers.clear, thread_count.cache_clear):
    after_fork(_reset)  # threads do not survive a fork


def _closed_gate() -> LockType:
    gate: LockType = os_threads.allocate_lock()
    gate.acquire()
    return gate


class _Worker:
    """A parked thread. It lists itself in `_workers`, so that no interrupt of its maker can lose it."""

    def __init__(self) -> None:
        self.team: _Team | None = None  # that has recruited it
        self.start, self._ready = _closed_gate(), _closed_gate()
        self._cpus: set[int] = set()
        self._native_id = 0
        start_thread(self._serve)
        self._ready.acquire()

    def confine(self, cpus: set[int]) -> None:
        if cpus != self._cpus and sys.platform == "linux":
            self._cpus = cpus
            try:
                os.sched_setaffinity(self._native_id, cpus)
            except OSError:  # a sandbox may forbid it, which costs only speed
                pass

    def _serve(self) -> None:
        self._native_id = os_threads.get_native_id()
        _workers.append(self)
        self._ready.release()
        while self.start.acquire():
            assert self.team
            self.team.run_as(self)


class _Team:
    """The tasks of one region, which all run at the same time. The launcher runs the first.

    The tasks use the launcher's stack, so it must not return before they have ended. A signal's
    handler can raise anywhere on its thread, so all that it does here can be taken up again.
    """

    def __init__(self, host: Host, task: int, closure: int) -> None:
        self._host, self._task, self._closure = host, _Task(task), closure
        self._scope = thread.scope
        self._helpers: list[_Worker] = []
        self._errors: list[BaseException] = []
        self._group = _Group()

    def recruit(self, wanted: int, exactly: bool) -> None:
        """Take idle workers. Concurrent and nested launches make do with those that are left."""
        with _lock.held():
            self._take_workers(wanted, exactly)

    def _take_workers(self, wanted: int, exactly: bool) -> None:
        while len(self._helpers) < wanted:
            if worker := next((each for each in _workers if each.team is None), None):
                self._helpers.append(worker)
                worker.team = self
            elif not (exactly or len(_workers) < thread_count() - 1) or not _add_worker(exactly):
                break

    def run(self) -> float:
        """Run all the tasks, and give the sum of their seconds."""
        size = self._group[1] = len(self._helpers) + 1
        # Not locks: on Python 3.14 a signal can strike between taking one and the start of its `with` block.
        self._wake_ups: list[SimpleQueue[None]] = [SimpleQueue() for _ in range(size)]
        self._barriers = [0] * size  # how many each task has reached
        self._seconds = [0.0] * size
        _keep_off_this_cpu(self._helpers)
        _keep_stack(True)
        _teams[ctypes.addressof(self._group)] = self
        # A built-in consumes each of these, so each has its effect once, and whole.
        starts = map(methodcaller("release"), [worker.start for worker in self._helpers])
        own_task = map(self._task, [0], [self._group], [self._closure])
        statuses: list[int] = []
        started = perf_counter()

        @reads_status
        def lead() -> None:
            deque(starts, maxlen=0)
            statuses.extend(own_task)
            self._seconds[0] = perf_counter() - started
            self._wait_at(0, _ENDED)

        _despite_interrupts(lead)
        if any(statuses):
            raise _task_failure(self._host)
        if self._errors:
            raise self._errors[0]
        return sum(self._seconds)

    def dismiss(self) -> None:
        _teams.pop(ctypes.addressof(self._group), None)
        _keep_stack(False)
        for worker in self._helpers:
            if worker.team is self:
                worker.team = None

    @reads_status
    def run_as(self, worker: _Worker) -> None:
        index, started = self._helpers.index(worker) + 1, perf_counter()
        try:
            thread.scope = self._scope
            if self._task(index, self._group, self._closure):
                raise _task_failure(self._host)
        except BaseException as error:
            self._errors.append(error)
        finally:
            thread.scope = None
            self._seconds[index] = perf_counter() - started
            self._reach(index, _ENDED)

    def barrier(self, index: int) -> None:
        count = self._barriers[index] + 1
        _despite_interrupts(lambda: self._wait_at(index, count))

    def _wait_at(self, index: int, count: int) -> None:
        self._reach(index, count)
        while min(self._barriers) < count:
            self._wake_ups[index].get()

    def _reach(self, index: int, count: int) -> None:
        """Wake the others if they may have been waiting for this task."""
        self._barriers[index] = count
        if count == _ENDED or min(self._barriers) >= count:
            for wake_ups in self._wake_ups:
                wake_ups.put(None)


@uninterrupted_entry
def _despite_interrupts(step: Callable[[], None], interruption: BaseException | None = None) -> None:
    """Call `step` until it returns, and only then raise what cut it short."""
    try:
        interruption = _repeat(step) or interruption
    except RecursionError:
        raise
    except BaseException as error:  # at the loop's jump back, which no `try` in it covers
        _despite_interrupts(step, error)
    if interruption is not None:
        raise interruption


def _repeat(step: Callable[[], None]) -> BaseException | None:
    interruption = None
    while True:
        try:
            step()
            return interruption
        except RecursionError:
            raise
        except BaseException as error:
            interruption = error


def _add_worker(is_required: bool) -> bool:
    try:
        _Worker()
    except OSError as error:
        if is_interruption(error):
            raise
        if is_required:
            raise CallError(f"cannot start the kernel's threads: {error}") from None
        return False
    return True


def _task_failure(host: Host) -> BaseException:
    return host.take_error() or CallError("a parallel task failed without a message")


@reads_status
def launch(task: int, closure: int, count: int) -> int:
    """TVMBackendParallelLaunch: run `count` tasks; 0 leaves the number to the host."""
    stop_if_interrupted()
    host = current_host()
    if not 0 <= count <= MAX_THREADS:
        raise CallError(f"the kernel asked for {count} parallel tasks; the limit is {MAX_THREADS}")
    usual = host.region_seconds.get(task)
    is_short = usual is not None and usual < _WORTH_SHARING_SECONDS
    # No other thread may run Python after `atexit`, and a new one belongs to the main interpreter.
    is_alone = in_subinterpreter or sys.is_finalizing()
    if count > 1 and is_alone:
        raise CallError(f"the kernel needs {count} threads, and this interpreter can run only one")
    size = count or (1 if is_short or is_alone else thread_count())
    if size > 1:
        team = _Team(host, task, closure)
        try:
            team.recruit(size - 1, exactly=count > 0)
            seconds = team.run()
        finally:
            _despite_interrupts(team.dismiss)
    else:
        started = perf_counter()
        if _Task(task)(0, _ALONE, closure):
            raise _task_failure(host)
        seconds = perf_counter() - started
    # Slow to fall, so that a region whose size varies stays parallel.
    host.region_seconds[task] = max(seconds, 0.75 * (usual or 0.0))
    return 0


def _keep_stack(is_needed: bool) -> None:
    """At exit Python ends a daemon thread, and musl frees the stack that its tasks use. So it pauses instead."""
    if sys.platform == "linux" and (key := _pausing_key()) is not None:
        libc.pthread_setspecific(key, ctypes.c_void_p(is_needed))


@functools.cache
def _pausing_key() -> object:
    key = ctypes.c_uint()
    return None if libc.pthread_key_create(ctypes.byref(key), libc.pause) else key


def _keep_off_this_cpu(helpers: list[_Worker]) -> None:
    """Linux may wake a thread on the waker's CPU and leave it there while another CPU idles."""
    if sys.platform == "linux":
        others = os.sched_getaffinity(0) - {_current_cpu()}
        if len(others) >= len(helpers):
            for worker in helpers:
                worker.confine(others)


def barrier(index: int, group: int) -> int:
    """TVMBackendParallelBarrier: wait until each other task of the region has come as far, or has ended."""
    team = _teams.get(group)
    if team is not None:
        team.barrier(index)
    return 0
