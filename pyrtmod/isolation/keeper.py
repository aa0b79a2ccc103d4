"""The process between parent and worker on POSIX: it outlives the worker, to clear up after it.

The parent could do neither of its jobs. It may be killed, and it never learns how a child ended
if it ignores SIGCHLD or has an event loop that reaps every child.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36


def fork_worker(report: int, for_worker: list[int]) -> None:
    """Returns in the worker only. The keeper writes the worker's exit code to `report`."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if sys.platform == "linux":  # orphans come to this process, even those that left the session
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    worker = os.fork()
    if not worker:
        os.close(report)
        os.setsid()
        return
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        for descriptor in for_worker:
            os.close(descriptor)
        ended = None
        while ended != worker:
            ended, status = os.wait()
        _end_descendants(worker)
        os.write(report, b"%d" % os.waitstatus_to_exitcode(status))
    finally:
        os._exit(0)


def _end_descendants(group: int) -> None:
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    with suppress(ChildProcessError):  # none is left
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            killed = [child for child in _children() if _kill(child)]
            if not killed:
                return
            for child in killed:  # whose own children then come here
                os.waitpid(child, 0)


def _kill(process: int) -> bool:
    try:
        os.kill(process, signal.SIGKILL)
    except PermissionError:  # it became another user's
        return False
    return True


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
            after_name = file.read().rpartition(b")")[2].split()
            if after_name and int(after_name[1]) == os.getpid():
                children.append(int(name))
    return children
