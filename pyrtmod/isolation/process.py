"""The parent's hold on a worker's process: start it, stop it, and learn how it ended."""

import ctypes
import functools
import itertools
import os
import signal
import sys
from abc import ABC, abstractmethod
from contextlib import suppress
from io import FileIO
from typing import Any

from pyrtmod.isolation.command import STARTING, worker_command
from pyrtmod.isolation.descriptors import (
    Readiness,
    add_nameless_file,
    add_pipe,
    avoiding_standard_streams,
    when_consumed,
)
from pyrtmod.process.locks import after_fork

EXIT_SECONDS = 2
_KILL_SECONDS = 10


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
            their_requests, self.requests = add_pipe(files)
            self.replies, their_replies = add_pipe(files)
            # Both ends stay open here, so that writing to it can never raise SIGPIPE.
            their_lifeline, self._lifeline = add_pipe(files)
            self.memory = add_nameless_file(files)
            self._spawn([their_requests, their_replies, their_lifeline, self.memory])
        their_requests.close()
        their_replies.close()

    def stop(self, patience: float = EXIT_SECONDS) -> None:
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

    class WorkerProcess(_Lifecycle):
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

    class WorkerProcess(_Lifecycle):
        """The child is the worker's keeper, which reports how the worker ended."""

        def _spawn(self, inherited: list[FileIO]) -> None:
            self._report, reporting = add_pipe(self._files)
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


# Held from here, so that the collector never closes a pipe before its process is stopped.
_running: set[_Lifecycle] = set()


def _disown_all() -> None:
    """In a forked child: the workers are the parent's, and must end when it does."""
    for process in list(_running):
        process.disown()


after_fork(_disown_all)
