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
    """The comment that ends just above that line, or else the one at its end. It is empty if there is none."""
    try:
        status = os.stat(file)
        lines = _lines_of(file, status.st_mtime_ns, status.st_size)
    except OSError:  # it was text given to define(), or the definitions came from another machine
        return ""
    if not 0 < line <= len(lines):
        return ""
    end = line - 1
    while end > max(0, line - 1 - _MAX_LINES_BETWEEN) and _LONE_MACRO.fullmatch(lines[end - 1]):
        end -= 1
    if end > 1 and not lines[end - 1].strip() and lines[end - 2].strip() in ("*/", "**/"):
        end -= 1
    beside = _AT_THE_END.search(lines[line - 1])
    comment = "\n".join(lines[_start_of_comment(lines, end) : end]) or (beside[0] if beside else "")
    first, _, rest = _FRAME.sub("", comment).partition("\n")
    return f"{first.strip()}\n{textwrap.dedent(rest)}".strip()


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
