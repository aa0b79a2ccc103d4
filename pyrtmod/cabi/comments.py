"""The comment that a header has for a declaration or a macro, for `help()`.

It is read from the file when it is asked for, so reading and caching a header pay nothing for it.
"""

from __future__ import annotations

import functools
import os
import re
import textwrap

from pyrtmod.binary.reader import open_regular
from pyrtmod.cabi.preprocess.files import MAX_FILE_BYTES

# What a comment's lines are framed with: a column of stars or slashes, and the marks of Doxygen.
_FRAME = re.compile(r"^[ \t]*(?:/\*+[!<]*|//+[!<]*|\*+(?!/))|\*+/[ \t]*$", re.MULTILINE)
_AT_THE_END = re.compile(r"/\*(?:(?!\*/).)*\*/\s*$|//[^\"]*$")
_LONE_MACRO = re.compile(r"\s*[A-Z_][A-Z_0-9]*(\(.*\))?\s*|\s*attribute_\w+\s*")  # as GLIB_AVAILABLE_IN_ALL
_MAX_LINES_BETWEEN = 2


def comment_above(file: str, line: int) -> str:
    """The comment above the declaration at that line; or else the one at its end, or the one that follows it.

    It is empty if there is none, or if the file is not here, as for text that was given to `define`.
    """
    try:
        status = os.stat(file)
        lines = _lines_of(file, status.st_mtime_ns, status.st_size) if os.path.isabs(file) else []
    except OSError:
        return ""
    if not 0 < line <= len(lines):
        return ""
    beside = _AT_THE_END.findall(lines[line - 1])
    first, _, rest = _FRAME.sub("", "\n".join(_above(lines, line - 1) or beside or _below(lines, line - 1))).partition(
        "\n"
    )
    return f"{first.strip()}\n{textwrap.dedent(rest)}".strip()


def _above(lines: list[str], index: int) -> list[str]:
    end = index
    while end > max(0, index - _MAX_LINES_BETWEEN) and _LONE_MACRO.fullmatch(lines[end - 1]):
        end -= 1
    if end < 2 or lines[end - 1].strip():
        return lines[_start_of_comment(lines, end) : end]
    # Across a blank line, only a block that does not hang on the declaration before it.
    start = _start_of_comment(lines, end - 1)
    is_own = lines[end - 2].strip() in ("*/", "**/") and start > 0 and not lines[start - 1].strip()
    return lines[start : end - 1] if is_own else []


def _below(lines: list[str], index: int) -> list[str]:
    """As in zlib.h, where each comment follows its declaration, and a blank line follows the comment."""
    start = next(
        (i + 1 for i in range(index, len(lines)) if lines[i].rstrip().endswith(";") or not lines[i].strip()), 0
    )
    if not 0 < start < len(lines) or not lines[start - 1].strip() or not lines[start].lstrip().startswith("/*"):
        return []
    end = next((i + 1 for i in range(start, len(lines)) if "*/" in lines[i]), start)
    return [] if "".join(lines[end : end + 1]).strip() else lines[start:end]


def _start_of_comment(lines: list[str], end: int) -> int:
    """The first line of a comment that has the lines before `end` to itself, or else `end`."""
    start = end
    if end and lines[end - 1].rstrip().endswith("*/"):
        start = next((index for index in range(end - 1, -1, -1) if "/*" in lines[index]), end)
        return start if start < end and lines[start].lstrip().startswith("/*") else end
    while start and lines[start - 1].lstrip().startswith("//"):
        start -= 1
    return start


@functools.lru_cache(8)
def _lines_of(file: str, modified: int, size: int) -> list[str]:
    with open_regular(file) as opened:
        return [line.decode("utf-8-sig", "replace") for line in opened.read(MAX_FILE_BYTES).splitlines()]
