"""Run a kernel's parallel regions on parked threads. Tasks are native and release the GIL."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from time import perf_counter

from pyrtmod.arrays.memory import libc
from pyrtmod.errors import CallError
from pyrtmod.process.call_state import thread
from pyrtmod.process.locks import ForkSafeLock, after_fork
from pyrtmod.process.threads import in_subinterpreter, os_threads, start_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _thread import LockType
    from collections.abc import Callable

    from pyrtmod.tvm.codec import Host

MAX_THREADS = 1024
# Waking a thread and passing the GIL around takes tens of microseconds; less work runs in place.
_WORTH_SHARING_SECONDS = 250e-6
_Task = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_Group = ctypes.c_int64 * 2  # a word for the host's own use, then the task count
_ALONE = _Group(0, 1)
if sys.platform == "linux":
    _current_cpu = ctypes.PYFUNCTYPE(ctypes.c_int)(("sched_getcpu", libc))

_lock = ForkSafeLock()
_idle: list[_Worker] = []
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


for _reset in (_idle.clear, _workers.clear, thread_count.cache_clear):
    after_fork(_reset)  # threads do not survive a fork


def _closed_gate() -> LockType:
    gate: LockType = os_threads.allocate_lock()
    gate.acquire()
    return gate


class _Worker:
    def __init__(self) -> None:
        self.job: tuple[Callable[[int], None], int] | None = None
        self.start, self.done = _closed_gate(), _closed_gate()
        self._cpus: set[int] = set()
        self._native_id = 0
        start_thread(self._serve)
        self.done.acquire()

    def confine(self, cpus: set[int]) -> None:
        if cpus != self._cpus and sys.platform == "linux":
            self._cpus = cpus
            try:
                os.sched_setaffinity(self._native_id, cpus)
            except OSError:  # a sandbox may forbid it, which costs only speed
                pass

    def _serve(self) -> None:
        self._native_id = os_threads.get_native_id()
        self.done.release()
        while self.start.acquire():
            assert self.job
            try:
                self.job[0](self.job[1])
            finally:
                self.job = thread.scope = None
                self.done.release()


class _Team:
    """The tasks of one region, which all run at the same time."""

    def __init__(self, host: Host, task: int, closure: int, size: int) -> None:
        self.host, self.task, self.closure = host, _Task(task), closure
        self.scope = thread.scope
        self.group = _Group(0, size)
        self.errors: list[BaseException] = []
        self.seconds = 0.0
        self._lock = os_threads.allocate_lock()
        self._waiting: list[LockType] = []
        self._running = size

    def run(self, index: int) -> None:
        thread.scope = self.scope
        started = perf_counter()
        try:
            if self.task(index, self.group, self.closure):
                raise _task_failure(self.host)
        except BaseException as error:
            self.errors.append(error)
        self.seconds += perf_counter() - started
        with self._lock:  # a task that has ended never reaches another barrier
            self._running -= 1
            self._open_if_complete()

    def wait(self) -> None:
        gate = _closed_gate()
        with self._lock:
            self._waiting.append(gate)
            self._open_if_complete()
        gate.acquire()

    def _open_if_complete(self) -> None:
        if len(self._waiting) >= self._running:
            while self._waiting:
                self._waiting.pop().release()


def _task_failure(host: Host) -> BaseException:
    return host.take_error() or CallError("a parallel task failed without a message")


def _recruit(wanted: int, exactly: bool) -> list[_Worker]:
    """Idle workers. Concurrent and nested launches make do with those that are left."""
    with _lock.held():
        while len(_idle) < wanted and (exactly or len(_workers) < thread_count() - 1):
            try:
                _workers.append(_Worker())
            except OSError as error:
                if exactly:
                    raise CallError(f"cannot start the kernel's threads: {error}") from None
                break
            _idle.append(_workers[-1])
        return [_idle.pop() for _ in range(min(wanted, len(_idle)))]


def launch(host: Host, task: int, closure: int, count: int) -> None:
    """Run `count` tasks; 0 leaves the number to the host."""
    if not 0 <= count <= MAX_THREADS:
        raise CallError(f"the kernel asked for {count} parallel tasks; the limit is {MAX_THREADS}")
    usual = host.region_seconds.get(task)
    is_short = usual is not None and usual < _WORTH_SHARING_SECONDS
    # No other thread may run Python after `atexit`, and a new one belongs to the main interpreter.
    is_alone = in_subinterpreter or sys.is_finalizing()
    if count > 1 and is_alone:
        raise CallError(f"the kernel needs {count} threads, and this interpreter can run only one")
    size = count or (1 if is_short or is_alone else thread_count())
    helpers = _recruit(size - 1, exactly=count > 0) if size > 1 else None
    if helpers:
        try:
            _keep_stack(True)
            seconds = _run_together(_Team(host, task, closure, len(helpers) + 1), helpers)
        finally:
            _keep_stack(False)
    else:
        started = perf_counter()
        if _Task(task)(0, _ALONE, closure):
            raise _task_failure(host)
        seconds = perf_counter() - started
    # Slow to fall, so that a region whose size varies stays parallel.
    host.region_seconds[task] = max(seconds, 0.75 * (usual or 0.0))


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


def _run_together(team: _Team, helpers: list[_Worker]) -> float:
    _keep_off_this_cpu(helpers)
    key = ctypes.addressof(team.group)
    _teams[key] = team
    for index, worker in enumerate(helpers, 1):
        worker.job = team.run, index
        worker.start.release()
    team.run(0)
    interruption = None
    for worker in helpers:
        while True:  # the tasks use the launcher's stack, so nothing may cut this wait short
            try:
                worker.done.acquire()
                break
            except BaseException as error:
                interruption = error
    del _teams[key]
    with _lock.held():
        _idle.extend(helpers)
    if interruption or team.errors:
        raise interruption or team.errors[0]
    return team.seconds


def barrier(group: int) -> None:
    team = _teams.get(group)
    if team is not None:
        team.wait()
