"""Whether a file, taken alone, is a library that this process could map."""

from __future__ import annotations

import sys

from pyrtmod.binary.file_types import header_of, read_binary
from pyrtmod.binary.reader import this_program
from pyrtmod.dso.paths import access_problem
from pyrtmod.dso.systems import system
from pyrtmod.errors import LoadError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pyrtmod.binary.file_types import Binary
    from pyrtmod.binary.symbols import Header
    from pyrtmod.errors import Problem

# With these the process could end, or the system loader never return, so it is not asked.
DANGEROUS = (
    "truncated", "corrupt", "special-file", "sanitizer", "newer-processor", "packed-relocations",
)  # fmt: skip
# The system loader passes over these and goes on searching.
FOREIGN = ("wrong-processor", "wrong-format")

_own_header: list[Header | None] = []


def examine(path: str, read: Callable[[str], Binary] = read_binary) -> tuple[Binary | None, Problem | None]:
    """What could be read of the file, and what is wrong with it."""
    try:
        binary = read(path)
    except LoadError as error:
        return None, error.problems[0]
    except OSError as error:
        return None, access_problem(path, error)
    return binary, content_problem(binary)


def content_problem(binary: Binary) -> Problem | None:
    header, tables, own = binary.header, binary.tables, _this_process()
    is_ours = header and header.format == system.format and header.role == "library"
    if not (header and is_ours and (own is None or header.processor == own.processor)):
        from pyrtmod.dso.wrong_files import header_problem

        return header_problem(binary, this_processor())
    would_crash = tables.has_packed_relocations and system.ignores_packed_relocations()
    if tables.may_be_sanitized or would_crash or tables.x86_level > 1:
        from pyrtmod.dso.requirements import requirement_problem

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
