"""Whether one file, taken alone, is a library that this process could map."""

from __future__ import annotations

import os
import sys

from pyrtmod.binary import header_of, read_binary, this_program
from pyrtmod.dso.systems import system
from pyrtmod.errors import LoadError, Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pyrtmod.binary import Binary, Header

# With these the process could end, or the system loader never return, so it is not asked.
DANGEROUS = (
    "truncated", "corrupt", "special-file", "sanitizer", "newer-processor", "packed-relocations",
)  # fmt: skip
# The system loader passes over these and goes on searching.
FOREIGN = ("wrong-processor", "wrong-format")

_SYSTEMS = {"ELF": "Linux", "PE": "Windows", "Mach-O": "macOS"}
_ROLE_REMEDIES = {
    "object file": "link it first: cc -shared -o libname.so name.o",
    "executable": "run it, or build its code with -shared -fPIC",
}
_own_header: list[Header | None] = []


def examine(
    path: str, read: Callable[[str], Binary] = read_binary
) -> tuple[Binary | None, Problem | None]:
    """What could be read of the file, and what is wrong with it."""
    try:
        binary = read(path)
    except LoadError as error:
        return None, error.problems[0]
    except OSError as error:
        return None, access_problem(path, error)
    return binary, content_problem(binary)


def access_problem(path: str, error: OSError) -> Problem:
    if os.path.isdir(path):
        return Problem("not-a-library", "it is a folder", "give the path of a library inside it")
    if os.path.islink(path) and not os.path.exists(path):
        cause = f"it is a dangling symbolic link to {os.readlink(path)}"
        return Problem("not-found", cause, "restore the target, or point the link elsewhere")
    if isinstance(error, PermissionError):
        cause = "this user has no permission to read it"
        return Problem("unreadable", cause, "allow reading it (chmod +r) and entering its folders")
    if isinstance(error, (FileNotFoundError, NotADirectoryError)):
        return Problem("not-found", "there is no such file")
    return Problem("unreadable" if error.errno else "special-file", str(error.strerror))


def content_problem(binary: Binary) -> Problem | None:
    header = binary.header
    if header is None:
        from pyrtmod.binary.impostors import describe_other

        what, remedy = describe_other(binary.head)
        return Problem("not-a-library", f"it is {what}, not a shared library", remedy)
    if header.format != system.format:
        return Problem(
            "wrong-format",
            f"it is a {_SYSTEMS[header.format]} file ({header.format}, {header.processor}), "
            f"and this system loads {system.format}",
            f"get a build for {_SYSTEMS[system.format]}",
        )
    if header.role != "library":
        article = "an" if header.role[0] in "eo" else "a"
        remedy = _ROLE_REMEDIES.get(header.role, "give the path of a compiled library")
        return Problem(
            "not-a-library", f"it is {article} {header.role}, not a shared library", remedy
        )
    own = _this_process()
    if own and header.processor != own.processor:
        cause = f"it was built for {header.processor}, and this Python runs on {own.processor}"
        return Problem("wrong-processor", cause, f"get a build for {own.processor}")
    tables = binary.tables
    if tables.may_be_sanitized:
        from pyrtmod.dso.requirements import runtime_problem

        if problem := runtime_problem(tables):
            return problem
    if tables.has_packed_relocations and system.ignores_packed_relocations():
        return Problem(
            "packed-relocations",
            "it has packed relocations (DT_RELR), on which this version of musl would crash",
            "use musl 1.2.4 or newer, or a build linked without -z pack-relative-relocs",
        )
    if tables.x86_level > 1:
        from pyrtmod.dso.requirements import level_problem

        return level_problem(tables.x86_level)
    return None


def this_processor() -> str:
    own = _this_process()
    return own.processor if own else "unknown"


def _this_process() -> Header | None:
    # The interpreter's own header, since the machine's name misleads under emulation.
    if not _own_header:
        path = getattr(sys.modules["_ctypes"], "__file__", None) or this_program()
        try:
            _own_header.append(header_of(path))
        except OSError:
            _own_header.append(None)
    return _own_header[0]
