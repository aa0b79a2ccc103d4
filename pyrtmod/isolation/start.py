"""A worker's first steps: see to it that it, and all that it starts, end when the parent says."""

from __future__ import annotations

import os
import sys

from pyrtmod.isolation.command import STARTING


def main(numbers: str) -> None:
    os.environ.pop(STARTING, None)
    inherited = [int(number) for number in numbers.split(",")]
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        inherited = [msvcrt.open_osfhandle(handle, os.O_BINARY) for handle in inherited]
        ctypes.windll.kernel32.SetErrorMode(0x8003)  # a crash must not wait for a dialog
    for descriptor in inherited:
        os.set_inheritable(descriptor, False)
    requests, replies, lifeline, memory = inherited[:4]
    if sys.platform == "win32":
        _join_a_job()
    else:
        from pyrtmod.isolation.keeper import fork_worker

        _close_inheritable_descriptors()
        fork_worker(report=inherited[4], for_worker=[requests, replies, memory])
    _die_with_parent(lifeline)

    from pyrtmod.isolation.serve import serve

    serve(requests, replies, memory)


def _close_inheritable_descriptors() -> None:
    """Those that the parent left open by chance, such as a listening socket."""
    folder = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
    for descriptor in map(int, os.listdir(folder) if os.path.isdir(folder) else ()):
        try:
            if descriptor > 2 and os.get_inheritable(descriptor):
                os.close(descriptor)
        except OSError:  # the listing's own
            pass


def _die_with_parent(lifeline: int) -> None:
    """End once this pipe is written to or closed, which it is however the parent ends."""
    if sys.platform == "linux":  # the kernel does it, even while native code holds the GIL
        import fcntl
        import select
        import signal

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        earlier = select.poll()
        earlier.register(lifeline, select.POLLIN)
        if earlier.poll(0):
            os._exit(1)
    else:
        import threading

        def watch() -> None:
            os.read(lifeline, 1)
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()


if sys.platform == "win32":

    def _join_a_job() -> None:
        """Windows ends a job's processes with its last handle, and only this process has one."""
        import ctypes
        from ctypes import c_int64, c_size_t, c_uint32, c_void_p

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
        kernel.SetInformationJobObject(
            job, extended_limit_information, ctypes.byref(limits), ctypes.sizeof(limits)
        )
        kernel.AssignProcessToJobObject(job, c_void_p(kernel.GetCurrentProcess()))
