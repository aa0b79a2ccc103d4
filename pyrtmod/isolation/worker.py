"""The parent's side of one worker process: start it, ask it, and learn how it ended."""

import atexit
import ctypes
import functools
import itertools
import os
import pickle
import signal
import sys
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from io import FileIO
from typing import Any

from pyrtmod.arrays.memory import ALIGNMENT, StoragePool
from pyrtmod.errors import ClosedError, WorkerCrashedError, log_failure
from pyrtmod.isolation import (
    KEPT_BYTES,
    Arena,
    Channel,
    Disconnected,
    Readiness,
    avoiding_standard_streams,
    is_from_handler,
    when_consumed,
)
from pyrtmod.isolation.command import STARTING, require_command, worker_command
from pyrtmod.process.locks import ForkSafeLock, after_fork
from pyrtmod.process.references import Reference
from pyrtmod.resources import RemoteOwner

_EXIT_SECONDS = 2
_KILL_SECONDS = 10
_START_SECONDS = 120
_CHECK_SECONDS = 0.25  # some other process may keep the pipe open past a crash
_ILLEGAL_STATUSES = (-signal.SIGILL, 0xC000001D)  # the second is Windows's
_ILLEGAL_INSTRUCTION = (
    "\n  the library or a dependency was probably built for a newer processor: get a build for "
    "this one, or rebuild it here or without -march=native"
    "\n  otherwise it reached a trap that the compiler put in, as for __builtin_trap()"
)


def _add_pipe(files: list[FileIO]) -> list[FileIO]:
    """Gives the reading and the writing end."""
    files.extend(map(FileIO, itertools.chain.from_iterable(when_consumed(os.pipe)), ("r", "w")))
    return files[-2:]


def _add_nameless_file(files: list[FileIO]) -> FileIO:
    if hasattr(os, "memfd_create"):
        try:
            files.extend(map(FileIO, when_consumed(os.memfd_create, "pyrtmod-arrays"), ["r+"]))
            return files[-1]
        except OSError as error:
            if is_from_handler(error):
                raise
    import tempfile

    with tempfile.TemporaryFile() as file:
        files.extend(map(FileIO, when_consumed(os.dup, file.fileno()), ["r+"]))
    return files[-1]


class _Lifecycle(ABC):
    """A worker's process and the parent's ends of its pipes.

    It owns nothing until `start`, so that its owner can first make sure of a `stop`. Every other
    method can be interrupted and called again.
    """

    def __init__(self) -> None:
        self.is_stopped = False
        self.exit_code: int | None = None  # negative for a signal
        self._files: list[FileIO] = []
        self._unreaped: list[Any] = []

    @abstractmethod
    def _spawn(self, inherited: list[FileIO]) -> None:
        """In a process group of its own: the terminal's Ctrl-C is for the parent."""

    @abstractmethod
    def has_ended(self, within: float = 0) -> bool: ...

    @abstractmethod
    def _reap(self, child: Any) -> None: ...

    def start(self) -> None:
        _running.add(self)
        files = self._files
        with avoiding_standard_streams():
            their_requests, self.requests = _add_pipe(files)
            self.replies, their_replies = _add_pipe(files)
            # Both ends stay open here, so that writing to it can never raise SIGPIPE.
            their_lifeline, self._lifeline = _add_pipe(files)
            self.memory = _add_nameless_file(files)
            self._spawn([their_requests, their_replies, their_lifeline, self.memory])
        their_requests.close()
        their_replies.close()

    def stop(self, patience: float = _EXIT_SECONDS) -> None:
        """Ask it to exit, so that it releases its handles and flushes its output; then insist."""
        self.is_stopped = True
        try:
            self._end(patience)
        except BaseException:  # Ctrl-C
            self._end(0)
            raise

    def _end(self, patience: float) -> None:
        if patience and not self.has_ended():
            self.requests.close()
        if not self.has_ended(patience):
            self._lifeline.write(b"!")
            self.has_ended(_KILL_SECONDS)
        for child in self._unreaped:
            self._reap(child)
        self.disown()

    def disown(self) -> None:
        self.is_stopped = True
        self.forget_child()
        for file in self._files:
            file.close()
        _running.discard(self)

    def forget_child(self) -> None:
        self._unreaped.clear()


if sys.platform == "win32":
    import msvcrt
    import subprocess

    class _Process(_Lifecycle):
        def _spawn(self, inherited: list[FileIO]) -> None:
            handles = [msvcrt.get_osfhandle(file.fileno()) for file in inherited]
            for handle in handles:
                os.set_handle_inheritable(handle, True)
            child = subprocess.Popen(
                worker_command(handles),
                stdin=subprocess.DEVNULL,
                env={**os.environ, STARTING: "1"},
                startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
            )
            self._unreaped.append(child)

        def has_ended(self, within: float = 0) -> bool:
            with suppress(subprocess.TimeoutExpired):
                for child in self._unreaped:
                    child.wait(within)
                return True
            return False

        def _reap(self, child: Any) -> None:
            child.kill()
            self.exit_code = child.wait()

        def forget_child(self) -> None:
            for child in self._unreaped:
                child.returncode = 0  # or Popen would warn that it still runs
            super().forget_child()

else:
    # Not subprocess, which Ctrl-C can make lose a child, nor os, whose functions gevent replaces.
    import posix

    class _Process(_Lifecycle):
        """The child is the worker's keeper, which reports how the worker ended."""

        def _spawn(self, inherited: list[FileIO]) -> None:
            self._report, reporting = _add_pipe(self._files)
            self._readiness = Readiness(self._report.fileno())
            os.set_blocking(self._report.fileno(), False)
            sources = [file.fileno() for file in (*inherited, reporting)]
            unused = (number for number in itertools.count(3) if number not in sources)
            targets = list(itertools.islice(unused, len(sources)))
            actions: list[tuple[object, ...]] = [
                (os.POSIX_SPAWN_DUP2, *pair) for pair in zip(sources, targets, strict=True)
            ]
            for stream in (0, 1, 2):
                if stream == 0 or not os.get_inheritable(stream):
                    actions.append((os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0))
            command = worker_command(targets)
            spawn = functools.partial(posix.posix_spawn, file_actions=actions, setpgroup=0)
            with reporting:
                self._unreaped.extend(when_consumed(spawn, command[0], command, _environment()))

        def has_ended(self, within: float = 0) -> bool:
            return not self._unreaped or self._readiness.wait(within)

        def _reap(self, child: Any) -> None:
            if report := self._report.read():
                self.exit_code = int(report)
            with suppress(ChildProcessError, ProcessLookupError):  # something else reaped it
                if self.exit_code is None and not self.has_ended():
                    os.kill(child, signal.SIGKILL)
                status = posix.waitpid(child, 0)[1]
                if self.exit_code is None:  # it never got as far as to report
                    self.exit_code = os.waitstatus_to_exitcode(status)

    def _environment() -> dict[bytes, bytes]:
        """C's own, since `os.environ` misses what `os.putenv` and libraries have set."""
        environ = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
        entries = list(itertools.takewhile(bool, iter(environ))) if environ else []
        parts = (entry.partition(b"=") for entry in entries)
        return {name: value for name, _, value in parts if name} | {STARTING.encode(): b"1"}


class Worker(RemoteOwner):
    """One life of a worker. It is the owner of the Handles to objects inside it."""

    def __init__(self, label: str, timeout: float | None) -> None:
        require_command(label)
        self.label = label
        self.timeout = timeout
        self.lock = ForkSafeLock()
        self.token = object()  # stands for this worker without keeping it running
        self.fetched: set[int] = set()
        self.snapshots = StoragePool(ALIGNMENT, KEPT_BYTES)
        self._is_busy = False
        self._to_release: deque[int] = deque()
        self._process = process = _Process()
        # Two, because Ctrl-C can end a finalizer before its first line.
        self._stoppers = Reference(process.stop), Reference(process.stop)
        try:
            process.start()
            self._channel = Channel(process.replies.fileno(), process.requests.fileno())
            self.arena = Arena(process.memory)
            _workers.add(self)
            self._exchange(None, "start-up", _START_SECONDS)
        except BaseException:
            process.stop(0)
            raise

    @property
    def is_gone(self) -> bool:
        return self._process.is_stopped

    def is_alive(self) -> bool:
        """Also notices a death between calls. One during a call is for that call to report."""
        if not self.is_gone and not self._is_busy and self._process.has_ended():
            self.stop()
        return not self.is_gone

    def request(self, activity: str, *message: Any) -> Any:
        payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self.lock.held():
            if self.is_gone:
                raise ClosedError(f"the worker process of {self.label} is gone")
            if self._is_busy:
                raise RuntimeError(f"{self.label} was called from a finalizer or signal handler in mid-call")
            try:
                return self._exchange(payload, activity, self.timeout)
            finally:
                try:
                    self._flush()
                except Exception as error:
                    log_failure(f"{self.label} failed to release handles", error)

    def stop(self, patience: float = _EXIT_SECONDS) -> None:
        with self.lock.held():
            self._process.stop(patience)
            # Dead handles may refer to this object for long.
            self.arena.unmap()
            self.snapshots = StoragePool(ALIGNMENT, 0)

    def trim(self) -> None:
        """After a call, give back the memory that only an unusually large one needs."""
        if not self.is_gone and not self._is_busy:
            self.arena.trim()

    def stop_if_idle(self) -> None:
        """For Python's exit. One that a daemon thread is using ends with its lifeline."""
        if self.lock.held().acquire(blocking=False):
            self.stop()
        else:
            self._process.forget_child()

    def release(self, keys: list[int]) -> None:
        """One message for all. A finalizer may call this in mid-call, so it never waits."""
        self._to_release.extend(keys)
        if sys.is_finalizing():
            return
        lock = self.lock.held()
        acquired: list[bool] = []
        try:
            acquired.extend(when_consumed(lock.acquire, False))
            if True in acquired:
                self._flush()
        finally:
            if True in acquired:
                lock.release()

    def read(self, key: int, size: int) -> bytes:
        return bytes(self.request("Handle.read()", "read", key, size))

    def write(self, key: int, data: bytes) -> None:
        self.request("Handle.write()", "write", key, data)

    def _flush(self) -> None:
        if self._to_release and not self._is_busy and not self.is_gone:
            keys = [self._to_release.popleft() for _ in range(len(self._to_release))]
            self._exchange(pickle.dumps(("release", keys)), "releasing handles", self.timeout)

    def _exchange(self, payload: bytes | None, activity: str, timeout: float | None) -> Any:
        try:
            self._is_busy = True
            if payload is not None:
                self._channel.send(payload)
            self._await_reply(activity, timeout)
            succeeded, result = self._channel.receive()
        except Disconnected:
            self.stop()
            raise self._crash(activity) from None
        except BaseException:
            # After a timeout or Ctrl-C it is still inside the call, and of no further use.
            self._process.is_stopped = True  # even if a second Ctrl-C comes now
            self.stop(0)
            raise
        finally:
            self._is_busy = False
        if not succeeded:
            try:
                raise result
            finally:
                del result  # a cycle through the traceback would keep the worker running
        return result

    def _await_reply(self, activity: str, timeout: float | None) -> None:
        deadline = time.monotonic() + (timeout or float("inf"))
        while not self._channel.wait(min(_CHECK_SECONDS, max(deadline - time.monotonic(), 0.001))):
            if self._process.has_ended():
                raise Disconnected
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{activity} in {self.label} took over {timeout} s, so its worker was stopped")

    def _crash(self, activity: str) -> WorkerCrashedError:
        status = self._process.exit_code
        if status is None:
            return WorkerCrashedError(f"the worker for {self.label} ended during {activity}")
        how = f"exited with status {status if status < 256 else hex(status)}"
        if status < 0:
            names = {number.value: number.name for number in signal.Signals}
            how = f"was killed by {names.get(-status, f'signal {-status}')}"
        cause = _ILLEGAL_INSTRUCTION if status in _ILLEGAL_STATUSES else ""
        error = WorkerCrashedError(f"the worker for {self.label} {how} during {activity}{cause}")
        error.function = activity[:-2] if activity.endswith("()") else None
        error.signal, error.exit_status = (-status, None) if status < 0 else (None, status)
        return error


# Held from here, so that the collector never closes a pipe before its process is stopped.
_running: set[_Lifecycle] = set()
_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


@atexit.register
def _stop_idle_workers() -> None:
    for worker in list(_workers):
        worker.stop_if_idle()


def _disown_all() -> None:
    """In a forked child: the workers are the parent's, and must end when it does."""
    for process in list(_running):
        process.disown()


after_fork(_disown_all)
