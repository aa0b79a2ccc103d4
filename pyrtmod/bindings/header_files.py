"""Which of the files that were read are the library's own, and what to call them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

# Those of C and POSIX, and the systems' usual additions. What they include is the system's too.
_STANDARD = re.compile(
    r"""(aio|alloca|assert|byteswap|complex|ctype|dirent|dlfcn|endian|errno|fcntl|features|fenv
    |float|fnmatch|getopt|glob|grp|iconv|ifaddrs|intrin|inttypes|io|iso646|langinfo|libgen|limits
    |locale|malloc|math|memory|mqueue|netdb|poll|process|pthread|pwd|regex|sched|search|semaphore
    |setjmp|signal|spawn|std(align|arg|atomic|bool|c-predef|def|int|io|lib|noreturn)|strings?|syslog
    |termios|tgmath|threads|time|uchar|unistd|utime|wchar|wctype|windows|winsock2?|ws2tcpip
    |(arpa|asm|bits|gnu|linux|net|netinet|sys)/.+)\.h""",
    re.VERBOSE,
)
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include(?:_next)?[ \t]*[<"]([^>"\n]+)', re.MULTILINE)
_BUILT_IN = ("<built-in>", "<stand-in>")


def short_names(files: Iterable[str], folders: Sequence[str]) -> dict[str, str]:
    """Each file as #include would name it, which says nothing of this machine."""
    names = {}
    for file in files:
        path = Path(file)
        within = [path.relative_to(folder) for folder in folders if path.is_relative_to(folder)]
        if within:
            names[file] = min(within, key=lambda name: len(name.parts)).as_posix()
        else:
            names[file] = path.name if path.is_absolute() else file
    return names


def own_files(files: Sequence[str], headers: Sequence[str], folders: Sequence[str]) -> set[str]:
    """All but the system's, unless `headers` asks for those. `folders` are the default ones."""
    names = short_names(files, [*folders, *_BUILT_IN])
    searched = {
        file: name
        for file, name in names.items()
        if any(map(Path(file).is_relative_to, (*folders, *_BUILT_IN)))
    }
    standard = [file for file, name in searched.items() if _STANDARD.fullmatch(name)]
    system = _with_includes(standard, searched) | {f for f in files if f.startswith(_BUILT_IN)}
    asked_for = [file for file in system if file in headers or names[file] in headers]
    return (set(files) - system) | _with_includes(asked_for, searched)


def _with_includes(files: Iterable[str], names: dict[str, str]) -> set[str]:
    found = set(files)
    pending = list(found)
    for file in pending:
        if os.path.isabs(file) and os.path.isfile(file):
            included = set(map(os.fsdecode, _INCLUDE.findall(Path(file).read_bytes())))
            new = {other for other, name in names.items() if name in included} - found
            found |= new
            pending += new
    return found
