"""A new worker's first steps."""

import ctypes
import os
import sys
from contextlib import suppress

from pyrtmod.isolation import keeper
from pyrtmod.isolation.command import STARTING, WORKER_FLAG, use_application_as_worker

if sys.platform == "win32":
    import msvcrt


def serve_if_asked() -> None:
    """A frozen application calls this before its own code, and can then be its own worker."""
    use_application_as_worker()
    if STARTING in os.environ and sys.argv[1:2] == [WORKER_FLAG]:
        main(sys.argv[2])
        sys.exit()


def main(numbers: str) -> None:
    """Become a worker. `numbers` lists the inherited descriptors, or on Windows the handles."""
    os.environ.pop(STARTING, None)
    inherited = [int(number) for number in numbers.split(",")]
    if sys.platform == "win32":
        inherited = [msvcrt.open_osfhandle(handle, os.O_BINARY) for handle in inherited]
        ctypes.windll.kernel32.SetErrorMode(0x8003)  # a crash must not wait for a dialog
        keeper.join_a_job()
    for descriptor in inherited:
        os.set_inheritable(descriptor, False)
    requests, replies, lifeline, memory = inherited[:4]
    if sys.platform != "win32":
        _close_inheritable_descriptors()
        keeper.fork_from_keeper(report=inherited[4], for_worker=[requests, replies, memory])
    keeper.die_with_parent(lifeline)

    # Only now, so that neither the keeper nor a frozen application pays for it.
    from pyrtmod.isolation.server import serve

    serve(requests, replies, memory)


def _close_inheritable_descriptors() -> None:
    """Those that the parent left open by chance, such as a listening socket."""
    folder = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
    for descriptor in map(int, os.listdir(folder) if os.path.isdir(folder) else ()):
        with suppress(OSError):  # the listing's own
            if descriptor > 2 and os.get_inheritable(descriptor):
                os.close(descriptor)
