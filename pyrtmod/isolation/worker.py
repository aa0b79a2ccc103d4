"""Requests to one worker. Its death, or a reply that is overdue, becomes an exception."""

import atexit
import pickle
import signal
import sys
import time
import weakref
from collections import deque
from typing import Any

from pyrtmod.arrays.allocator import ALIGNMENT
from pyrtmod.arrays.pool import StoragePool
from pyrtmod.errors import ClosedError, WorkerCrashedError, log_failure
from pyrtmod.isolation.channel import Channel, Disconnected
from pyrtmod.isolation.command import require_command
from pyrtmod.isolation.descriptors import when_consumed
from pyrtmod.isolation.process import EXIT_SECONDS, WorkerProcess
from pyrtmod.isolation.shared_memory import KEPT_BYTES, SharedMemory
from pyrtmod.process.locks import ForkSafeLock
from pyrtmod.process.references import Reference, RepeatableReference
from pyrtmod.resources.handle import RemoteOwner

_START_SECONDS = 120
_CHECK_SECONDS = 0.25  # some other process may keep the pipe open past a crash
_ILLEGAL_STATUSES = (-signal.SIGILL, 0xC000001D)  # the second is Windows's
_ILLEGAL_INSTRUCTION = (
    "\n  the library or a dependency was probably built for a newer processor: get a build for "
    "this one, or rebuild it here or without -march=native"
    "\n  otherwise it reached a trap that the compiler put in, as for __builtin_trap()"
)


class KeptObject:
    """Its worker keeps the object under `key` for as long as this lives, which does not keep that worker running."""

    def __init__(self, key: int, token: object, dropped: deque[int]) -> None:
        self.key = key
        self.token = token
        self._reference = Reference(dropped.append, key)


class Worker(RemoteOwner):
    """One life of a worker. It is the owner of the Handles to objects inside it."""

    def __init__(self, label: str, timeout: float | None) -> None:
        require_command(label)
        self.label = label
        self.timeout = timeout
        self.lock = ForkSafeLock()
        self.token = object()  # stands for this worker without keeping it running
        self.snapshots = StoragePool(ALIGNMENT, KEPT_BYTES)
        self._is_busy = False
        self._to_release: deque[int] = deque()
        self._dropped: deque[int] = deque()  # released with the next request, whatever that is
        self._process = process = WorkerProcess()
        self._stopper = RepeatableReference(process.stop)
        try:
            process.start()
            self._channel = Channel(process.replies.fileno(), process.requests.fileno())
            self.shared = SharedMemory(process.memory)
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
        with self.lock.held():
            if self.is_gone:
                raise ClosedError(f"the worker process of {self.label} is gone")
            if self._is_busy:
                raise RuntimeError(f"{self.label} was called from a finalizer or signal handler in mid-call")
            dropped = [self._dropped.popleft() for _ in range(len(self._dropped))] if self._dropped else None
            payload = pickle.dumps((dropped, *message), pickle.HIGHEST_PROTOCOL)
            try:
                return self._exchange(payload, activity, self.timeout)
            finally:
                try:
                    self._flush()
                except Exception as error:
                    log_failure(f"{self.label} failed to release handles", error)

    def keep(self, key: int) -> KeptObject:
        return KeptObject(key, self.token, self._dropped)

    def stop(self, patience: float = EXIT_SECONDS) -> None:
        with self.lock.held():
            self._process.stop(patience)
            # Dead handles may refer to this object for long.
            self.shared.unmap()
            self.snapshots = StoragePool(ALIGNMENT, 0)

    def trim(self) -> None:
        """After a call, give back the memory that only an unusually large one needs."""
        if not self.is_gone and not self._is_busy:
            self.shared.trim()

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
            self._exchange(pickle.dumps((None, "release", keys)), "releasing handles", self.timeout)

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


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


@atexit.register
def _stop_idle_workers() -> None:
    for worker in list(_workers):
        worker.stop_if_idle()
