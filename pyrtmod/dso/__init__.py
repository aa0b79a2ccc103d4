"""Finding, opening and closing shared libraries, and saying why that failed.

This file has what all of that begins with: a name in its normal form, and whether the file that
it names, taken alone, is a library that this process could map.
"""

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
    from pyrtmod.dso.search import Name

# With these the process could end, or the system loader never return, so it is not asked.
DANGEROUS = (
    "truncated", "corrupt", "special-file", "sanitizer", "newer-processor", "packed-relocations",
)  # fmt: skip
# The system loader passes over these and goes on searching.
FOREIGN = ("wrong-processor", "wrong-format")

_own_header: list[Header | None] = []


def normalize(name: Name) -> str:
    """An absolute path, or a bare name that is to be searched for."""
    if type(name) is str and os.sep == "/" and name[:1] == "/" and name[-1] != "/":
        if "/." not in name and "//" not in name and ".." not in name and "\0" not in name:
            return name  # it is normal already
    if not isinstance(name, (str, bytes, os.PathLike)):
        raise TypeError(f"a path must be str, bytes or PathLike, not {name!r}")
    text = os.fsdecode(name)
    if not text:
        raise ValueError("a path must not be empty")
    if "\0" in text:
        raise ValueError(f"a path must not contain a NUL character: {text!r}")
    if isinstance(name, (str, bytes)) and is_bare(text) and text != "~":
        return text
    return absolute(text)


def absolute(path: str) -> str:
    if path.startswith("~"):
        path = os.path.expanduser(path)
    if ".." in path and sys.platform != "win32":  # collapsing "link/.." would name another folder
        folder, name = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(path)


def is_bare(name: str) -> bool:
    return "/" not in name and os.sep not in name


def examine(path: str, read: Callable[[str], Binary] = read_binary) -> tuple[Binary | None, Problem | None]:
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
    header, tables, own = binary.header, binary.tables, _this_process()
    is_ours = header and header.format == system.format and header.role == "library"
    if not (header and is_ours and (own is None or header.processor == own.processor)):
        from pyrtmod.dso.misfits import header_problem

        return header_problem(binary, this_processor())
    would_crash = tables.has_packed_relocations and system.ignores_packed_relocations()
    if tables.may_be_sanitized or would_crash or tables.x86_level > 1:
        from pyrtmod.dso.misfits import requirement_problem

        return requirement_problem(tables)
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
