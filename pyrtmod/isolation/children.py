"""Start a worker's process, wait for it and learn how it ended, on each kind of system."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import signal
import sys
from contextlib import suppress
from io import FileIO

from pyrtmod.isolation.command import STARTING, worker_command
from pyrtmod.isolation.descriptors import Readiness, add_pipe, when_consumed

# On both, the child gets a process group of its own: the terminal's Ctrl-C is for the parent.
if sys.platform == "win32":
    import msvcrt
    import subprocess

    class Child:
        def __init__(self) -> None:
            self.exit_code: int | None = None
            self._process: subprocess.Popen[bytes] | None = None

        def start(self, inherited: list[FileIO], files: list[FileIO]) -> None:
            handles = [msvcrt.get_osfhandle(file.fileno()) for file in inherited]
            for handle in handles:
                os.set_handle_inheritable(handle, True)
            self._process = subprocess.Popen(
                worker_command(handles),
                stdin=subprocess.DEVNULL,
                env={**os.environ, STARTING: "1"},
                startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
            )

        def has_ended(self, within: float = 0) -> bool:
            if self._process:
                try:
                    self._process.wait(within)
                except subprocess.TimeoutExpired:
                    return False
            return True

        def reap(self) -> None:
            if self._process:
                self._process.kill()
                self.exit_code = self._process.wait()

        def disown(self) -> None:
            if self._process:
                self._process.returncode = 0  # or Popen would warn that it still runs

else:
    # Not subprocess, which Ctrl-C can make lose a child, nor os, whose functions gevent replaces.
    import posix

    class Child:
        """The worker's keeper. Every method but `start` can be interrupted and called again."""

        def __init__(self) -> None:
            self.exit_code: int | None = None  # the worker's; negative for a signal
            self._unreaped: list[int] = []

        def start(self, inherited: list[FileIO], files: list[FileIO]) -> None:
            """Adds what it opens to `files`, for the caller to close after `reap`."""
            self._report, reporting = add_pipe(files)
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

        def reap(self) -> None:
            for keeper in self._unreaped:
                if report := self._report.read():
                    self.exit_code = int(report)
                with suppress(ChildProcessError, ProcessLookupError):  # something else reaped it
                    if self.exit_code is None and not self.has_ended():
                        os.kill(keeper, signal.SIGKILL)
                    status = posix.waitpid(keeper, 0)[1]
                    if self.exit_code is None:  # it never got as far as to report
                        self.exit_code = os.waitstatus_to_exitcode(status)
            self.disown()

        def disown(self) -> None:
            self._unreaped.clear()

    def _environment() -> dict[bytes, bytes]:
        """C's own, since `os.environ` misses what `os.putenv` and libraries have set."""
        environ = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
        entries = list(itertools.takewhile(bool, iter(environ))) if environ else []
        parts = (entry.partition(b"=") for entry in entries)
        return {name: value for name, _, value in parts if name} | {STARTING.encode(): b"1"}
