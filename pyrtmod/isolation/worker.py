"""The parent's side of one worker process."""

from __future__ import annotations

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections import deque
from typing import Any

from pyrtmod.arrays.memory import ALIGNMENT
from pyrtmod.arrays.staging import POOL_BYTES
from pyrtmod.arrays.storage import StoragePool
from pyrtmod.errors import ClosedError, WorkerCrashedError, log_failure
from pyrtmod.guards.claims import Claim
from pyrtmod.guards.locks import ForkSafeLock, after_fork
from pyrtmod.isolation.channel import Arena, Channel
from pyrtmod.resources.handles import RemoteOwner

_START_SECONDS = 120
_EXIT_SECONDS = 2
_CHECK_SECONDS = 0.25  # a process that the library forked may keep the pipe open past a crash
# Run with -c, so the user's __main__ is never imported.
_BOOTSTRAP = (
    "import sys; inherited = [int(n) for n in sys.argv[1:5]]; sys.path[:] = sys.argv[5:]; "
    "from pyrtmod.isolation.serve import main; main(inherited)"
)
# Held from here, so that the collector never finalizes a Popen before its process is stopped.
_processes: set[_Process] = set()


class _Process:
    """A child process and the parent's ends of its pipes."""

    def __init__(self) -> None:
        self.descriptors: list[int] = []
        child_ends: list[int] = []
        _processes.add(self)
        try:
            for parent_reads in (False, True, False):  # requests, replies, lifeline
                reading, writing = os.pipe()
                self.descriptors.append(reading if parent_reads else writing)
                child_ends.append(writing if parent_reads else reading)
            self.descriptors.append(_nameless_file())
            self.child = _spawn([*child_ends, self.descriptors[-1]])
        except BaseException:
            self.close_descriptors()
            raise
        finally:
            for descriptor in child_ends:
                os.close(descriptor)

    def stop(self, patience: float = _EXIT_SECONDS) -> None:
        """Ask it to exit, so that it releases its handles and flushes its output; then insist."""
        if not self.descriptors:
            return
        os.close(self.descriptors.pop(0))
        try:
            self.child.wait(patience)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.child.kill()
            self.close_descriptors()
            self.child.wait()

    def close_descriptors(self) -> None:
        _processes.discard(self)
        while self.descriptors:
            os.close(self.descriptors.pop())


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):
        try:
            return os.memfd_create("pyrtmod-arrays")
        except OSError:
            pass
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _spawn(descriptors: list[int]) -> subprocess.Popen[bytes]:
    # Its own process group, so that the terminal's Ctrl-C reaches the parent alone.
    options: dict[str, Any]
    if sys.platform == "win32":
        import msvcrt

        descriptors = [msvcrt.get_osfhandle(descriptor) for descriptor in descriptors]
        for handle in descriptors:
            os.set_handle_inheritable(handle, True)
        inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": descriptors})
        options = {"startupinfo": inherited, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    else:
        options = {"pass_fds": descriptors, "start_new_session": True}
    package_parent = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    paths = [
        *(path for path in sys.path if isinstance(path, str) and os.path.isabs(path)),
        package_parent,
    ]
    command = [sys.executable, "-c", _BOOTSTRAP, *map(str, descriptors), *paths]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)


def _disown_all() -> None:
    """In a forked child: the workers are the parent's, and must end when it does."""
    for process in list(_processes):
        if hasattr(process, "child"):
            process.child.returncode = 0
        process.close_descriptors()


after_fork(_disown_all)


class Worker(RemoteOwner):
    """One life of a worker. It is the owner of the Handles to objects inside it."""

    def __init__(self, label: str, timeout: float | None) -> None:
        self.label = label
        self.timeout = timeout
        self.lock = ForkSafeLock()
        self.token = object()  # stands for this worker without keeping it running
        self.fetched: set[int] = set()
        self._process = process = _Process()
        self._stopper = Claim(process.stop)
        requests, replies, _, memory = process.descriptors
        self._channel, self.arena = Channel(replies, requests), Arena(memory)
        self.snapshots = StoragePool(ALIGNMENT, POOL_BYTES)
        self._is_busy = False
        self._to_release: deque[int] = deque()
        _workers.add(self)
        self._exchange(None, "start-up", _START_SECONDS)

    @property
    def is_gone(self) -> bool:
        return not self._process.descriptors

    def is_alive(self) -> bool:
        """Also notices a death between calls."""
        if not self.is_gone and self._process.child.poll() is not None:
            self._process.stop()
        return not self.is_gone

    def request(self, activity: str, *message: Any) -> Any:
        payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self.lock.held():
            if self.is_gone:
                raise ClosedError(f"the worker process of {self.label} is gone")
            if self._is_busy:
                raise RuntimeError(
                    f"{self.label} was called from a finalizer or signal handler in mid-call"
                )
            try:
                return self._exchange(payload, activity, self.timeout)
            finally:
                if self._to_release:
                    self._flush_quietly()

    def stop(self) -> None:
        with self.lock.held():
            self._process.stop()
            self.arena.memory = None

    def release(self, keys: list[int]) -> None:
        """One message for all. A finalizer may call this in mid-call, so it never waits."""
        self._to_release.extend(keys)
        lock = self.lock.held()
        if not sys.is_finalizing() and lock.acquire(blocking=False):
            try:
                self._flush()
            finally:
                lock.release()

    def read(self, key: int, size: int) -> bytes:
        return bytes(self.request("Handle.read()", "read", key, size))

    def write(self, key: int, data: bytes) -> None:
        self.request("Handle.write()", "write", key, data)

    def _flush(self) -> None:
        if not self._is_busy and not self.is_gone:
            keys = [self._to_release.popleft() for _ in range(len(self._to_release))]
            self._exchange(pickle.dumps(("release", keys)), "releasing handles", self.timeout)

    def _flush_quietly(self) -> None:
        try:
            self._flush()
        except Exception as error:
            log_failure(f"{self.label} failed to release handles", error)

    def _exchange(self, payload: bytes | None, activity: str, timeout: float | None) -> Any:
        self._is_busy = True
        try:
            if payload is not None:
                self._channel.send(payload)
            self._await_reply(activity, timeout)
            succeeded, result = self._channel.receive()
        except BaseException as error:
            has_died = isinstance(error, (EOFError, OSError)) and not isinstance(
                error, TimeoutError
            )
            # After a timeout or Ctrl-C it is still inside the call, and of no further use.
            self._process.stop(_EXIT_SECONDS if has_died else 0)
            if has_died:
                raise self._crash(activity) from None
            raise
        finally:
            self._is_busy = False
        if not succeeded:
            raise result
        return result

    def _await_reply(self, activity: str, timeout: float | None) -> None:
        deadline = time.monotonic() + (timeout or float("inf"))
        while not self._channel.wait(min(_CHECK_SECONDS, max(deadline - time.monotonic(), 0.001))):
            if self._process.child.poll() is not None:
                raise EOFError
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"{activity} in {self.label} took over {timeout} s, so its worker was stopped"
                )

    def _crash(self, activity: str) -> WorkerCrashedError:
        status = self._process.child.returncode
        how = f"exited with status {status if status < 256 else hex(status)}"
        if status < 0:
            names = {number.value: number.name for number in signal.Signals}
            how = f"was killed by {names.get(-status, f'signal {-status}')}"
        error = WorkerCrashedError(f"the worker for {self.label} {how} during {activity}")
        error.function = activity[:-2] if activity.endswith("()") else None
        error.signal, error.exit_status = (-status, None) if status < 0 else (None, status)
        return error


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


@atexit.register
def _stop_idle_workers() -> None:
    """Those that a daemon thread is using end with their lifelines."""
    for worker in list(_workers):
        if worker.lock.held().acquire(blocking=False):
            worker.stop()
        else:
            worker._process.child.returncode = 0  # or Popen would warn that it still runs
