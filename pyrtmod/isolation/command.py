"""The command that starts a worker, and its first steps, which tie its life to the parent's."""

import ctypes
import os
import signal
import sys
from contextlib import suppress

from pyrtmod.errors import LoadError, printable

# In a worker's environment until it has become one. A program that is mistaken for Python
# therefore cannot start itself again and again.
STARTING = "_PYRTMOD_STARTING_WORKER"
_FLAG = "--pyrtmod-worker"
# Run with -c, so the user's __main__ is never imported. The first folder is only there to give
# the worker the same pyrtmod as the parent's.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; import pyrtmod; del sys.path[0]; "
    "from pyrtmod.isolation.command import main; main(sys.argv[1])"
)
_PR_SET_CHILD_SUBREAPER = 36
_application_serves = False


def serve_if_asked() -> None:
    """A frozen application calls this before its own code, and can then be its own worker."""
    global _application_serves
    _application_serves = True
    if STARTING in os.environ and sys.argv[1:2] == [_FLAG]:
        main(sys.argv[2])
        sys.exit()


def worker_command(inherited: list[int]) -> list[str]:
    numbers = ",".join(map(str, inherited))
    if _application_serves:
        return [sys.executable, _FLAG, numbers]
    package_parent = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    paths = [path for path in sys.path if isinstance(path, str) and os.path.isabs(path)]
    return [sys.executable, "-c", _BOOTSTRAP, numbers, package_parent, *paths, package_parent]


def require_command(library: str) -> None:
    """Refuse where the command would run the user's application instead of a worker."""
    if obstacle := _obstacle():
        raise LoadError(
            f"cannot load {printable(library)} with isolated=True: {obstacle}; load it without isolation", library
        )


def _obstacle() -> str | None:
    if _application_serves:
        return None
    if getattr(sys, "frozen", False) and hasattr(sys, "_MEIPASS"):
        return (
            "this application was frozen without pyrtmod's PyInstaller hooks, which are found "
            "when pyrtmod is installed with pip"
        )
    if getattr(sys, "frozen", False) or hasattr(sys.modules.get("__main__"), "__compiled__"):
        return "this application is frozen, and only one frozen by PyInstaller can start a worker"
    if STARTING in os.environ or not _is_python(sys.executable):
        return f"sys.executable ({sys.executable!r}) is not a Python that could run a worker"
    return None


def _is_python(program: str | None) -> bool:
    """Judged without running it, since it may be the application that embeds this interpreter."""
    if not program or not os.path.isfile(program):
        return False
    if _is_named_python(program):
        return True
    if not sys.orig_argv or os.path.basename(sys.orig_argv[0]) != os.path.basename(program):
        return False
    # It started this process. So it may be a script that wraps Python, or a renamed Python.
    if _is_named_python("/proc/self/exe"):
        return True
    with open(program, "rb") as file:
        content = file.read()
    return b"Py_BytesMain\0" in content or b"Py_Main\0" in content


def _is_named_python(program: str) -> bool:
    import re

    names = (os.path.basename(path).lower() for path in (program, os.path.realpath(program)))
    return any(re.fullmatch(r"python[\d.]*[dtw]*(_d)?(\.exe)?", name) for name in names)


def main(numbers: str) -> None:
    """The worker's first steps: it, and all that it starts, must end when the parent says."""
    os.environ.pop(STARTING, None)
    inherited = [int(number) for number in numbers.split(",")]
    if sys.platform == "win32":
        import msvcrt

        inherited = [msvcrt.open_osfhandle(handle, os.O_BINARY) for handle in inherited]
        ctypes.windll.kernel32.SetErrorMode(0x8003)  # a crash must not wait for a dialog
        _join_a_job()
    for descriptor in inherited:
        os.set_inheritable(descriptor, False)
    requests, replies, lifeline, memory = inherited[:4]
    if sys.platform != "win32":
        _close_inheritable_descriptors()
        _fork_from_keeper(report=inherited[4], for_worker=[requests, replies, memory])
    _die_with_parent(lifeline)

    from pyrtmod.isolation.serve import serve

    serve(requests, replies, memory)


def _close_inheritable_descriptors() -> None:
    """Those that the parent left open by chance, such as a listening socket."""
    folder = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
    for descriptor in map(int, os.listdir(folder) if os.path.isdir(folder) else ()):
        with suppress(OSError):  # the listing's own
            if descriptor > 2 and os.get_inheritable(descriptor):
                os.close(descriptor)


def _die_with_parent(lifeline: int) -> None:
    """End once this pipe is written to or closed, which it is however the parent ends."""
    if sys.platform == "linux":  # the kernel does it, even while native code holds the GIL
        import fcntl
        import select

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
        kernel.SetInformationJobObject(job, extended_limit_information, ctypes.byref(limits), ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, c_void_p(kernel.GetCurrentProcess()))


def _fork_from_keeper(report: int, for_worker: list[int]) -> None:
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
