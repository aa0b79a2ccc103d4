"""The command line that starts a worker, and whether this application has one."""

import os
import re
import sys

from pyrtmod.errors import LoadError, printable

# In a worker's environment until it has become one. A program that is mistaken for Python
# therefore cannot start itself again and again.
STARTING = "_PYRTMOD_STARTING_WORKER"
WORKER_FLAG = "--pyrtmod-worker"
# Run with -c, so the user's __main__ is never imported. The first folder is only there to give
# the worker the same pyrtmod as the parent's.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; import pyrtmod; del sys.path[0]; "
    "from pyrtmod.isolation.start import main; main(sys.argv[1])"
)
_application_serves = False


def use_application_as_worker() -> None:
    """For a frozen application that becomes a worker when it is started with WORKER_FLAG."""
    global _application_serves
    _application_serves = True


def worker_command(inherited: list[int]) -> list[str]:
    numbers = ",".join(map(str, inherited))
    if _application_serves:
        return [sys.executable, WORKER_FLAG, numbers]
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
    names = (os.path.basename(path).lower() for path in (program, os.path.realpath(program)))
    return any(re.fullmatch(r"python[\d.]*[dtw]*(_d)?(\.exe)?", name) for name in names)
