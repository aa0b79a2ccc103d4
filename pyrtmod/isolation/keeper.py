"""Ties the life of a worker, and of all that it starts, to the parent's. This runs in the worker."""

import ctypes
import os
import select
import signal
import sys
import threading
from contextlib import suppress

if sys.platform == "linux":
    import fcntl

_PR_SET_CHILD_SUBREAPER = 36


def die_with_parent(lifeline: int) -> None:
    """End once this pipe is written to or closed, which it is however the parent ends."""
    if sys.platform == "linux":  # the kernel does it, even while native code holds the GIL
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        earlier = select.poll()
        earlier.register(lifeline, select.POLLIN)
        if earlier.poll(0):
            os._exit(1)
    else:

        def watch() -> None:
            os.read(lifeline, 1)
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()


if sys.platform == "win32":
    from ctypes import c_int64, c_size_t, c_uint32, c_void_p

    def join_a_job() -> None:
        """Windows ends a job's processes with its last handle, and only this process has one."""

        class BasicLimits(ctypes.Structure):
            _fields_ = (
                ("times", c_int64 * 2),
                ("flags", c_uint32),
                ("working_set", c_size_t * 2),
                ("processes", c_uint32),
                ("affinity", c_size_t),
                ("classes", c_uint32 * 2),
            )

        class Limits(ctypes.Structure):
            _fields_ = (("basic", BasicLimits), ("io", c_int64 * 6), ("memory", c_size_t * 4))

        extended_limit_information, kill_on_close, breakaway_ok = 9, 0x2000, 0x800
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = kernel.GetCurrentProcess.restype = c_void_p
        job = c_void_p(kernel.CreateJobObjectW(None, None))
        limits = Limits(BasicLimits(flags=kill_on_close | breakaway_ok))
        kernel.SetInformationJobObject(job, extended_limit_information, ctypes.byref(limits), ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, c_void_p(kernel.GetCurrentProcess()))


def fork_from_keeper(report: int, for_worker: list[int]) -> None:
    """Returns in the worker. This process outlives it, to clear up and `report` its exit code.

    The parent could do neither. It may be killed, and it never learns how a child ended if it
    ignores SIGCHLD or has an event loop that reaps every child.
    """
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
            killed = _kill_children()
            if not killed:
                return
            for child in killed:  # whose own children then come here
                os.waitpid(child, 0)


def _kill_children() -> list[int]:
    killed = []
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        # It may be gone by now, or have become another user's.
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
            after_name = file.read().rpartition(b")")[2].split()
            if after_name and int(after_name[1]) == os.getpid():
                os.kill(int(name), signal.SIGKILL)
                killed.append(int(name))
    return killed
