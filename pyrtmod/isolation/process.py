"""One worker process and the parent's ends of its pipes, from start to stop."""

from __future__ import annotations

from io import FileIO

from pyrtmod.guards.locks import after_fork
from pyrtmod.isolation.children import Child
from pyrtmod.isolation.descriptors import add_nameless_file, add_pipe, avoiding_standard_streams

EXIT_SECONDS = 2
_KILL_SECONDS = 10
# Held from here, so that the collector never closes a pipe before its process is stopped.
_running: set[Process] = set()


class Process:
    """It owns nothing until `start`, so that its owner can first make sure of a `stop`."""

    def __init__(self) -> None:
        self.child = Child()
        self.is_stopped = False
        self._files: list[FileIO] = []

    def start(self) -> None:
        _running.add(self)
        files = self._files
        with avoiding_standard_streams():
            their_requests, self.requests = add_pipe(files)
            self.replies, their_replies = add_pipe(files)
            # Both ends stay open here, so that writing to it can never raise SIGPIPE.
            their_lifeline, self._lifeline = add_pipe(files)
            self.memory = add_nameless_file(files)
            self.child.start([their_requests, their_replies, their_lifeline, self.memory], files)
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
        if patience and not self.child.has_ended():
            self.requests.close()
        if not self.child.has_ended(patience):
            self._lifeline.write(b"!")
            self.child.has_ended(_KILL_SECONDS)
        self.child.reap()
        self.disown()

    def disown(self) -> None:
        self.is_stopped = True
        self.child.disown()
        for file in self._files:
            file.close()
        _running.discard(self)


def _disown_all() -> None:
    """In a forked child: the workers are the parent's, and must end when it does."""
    for process in list(_running):
        process.disown()


after_fork(_disown_all)
