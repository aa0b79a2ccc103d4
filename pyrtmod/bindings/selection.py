"""Which of all that was read goes into bindings: the library's own names, and what those need."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from pyrtmod.cabi.definitions import Definitions, Macros
from pyrtmod.cabi.lexer import tokenize
from pyrtmod.cabi.macros import expand
from pyrtmod.cabi.scope import Scope
from pyrtmod.cabi.symbol_table import Export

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


def needed_macros(definitions: Definitions, own: Container[str]) -> tuple[set[str], list[str]]:
    """Those of the `own` files and all that they use, and the keys that those may refer to."""
    pending = [name for name, macro in definitions.macros.items() if macro.file in own]
    found, keys = set(), []
    for name in pending:
        if name in found or name not in definitions.macros:
            continue
        found.add(name)
        macro = definitions.macros[name]
        tokens = [t for t in tokenize(macro.definition) if t not in (macro.parameters or ())]
        if macro.parameters is None:  # `##` makes names that no definition shows
            watched = Macros(definitions.table, definitions.macros.rows)
            with contextlib.suppress(ValueError):
                tokens += expand([name], watched)
            pending += watched.made
        pending += tokens
        keys += [*tokens, *_type_keys(tokens)]
    return found, keys


def needed_keys(definitions: Definitions, own: Container[str], pending: list[str]) -> set[str]:
    """The `pending` ones, those of the `own` files, and all that their declarations use."""
    scope, found = Scope(definitions), set()
    sources = {key: source for key in definitions.index if (source := definitions.source_of(key))}
    pending += [key for key, source in sources.items() if source.file in own]
    for key in pending:
        if key in found or key not in sources:
            continue
        found.add(key)
        tokens = tokenize(sources[key].text)
        # A parameter called `read` does not need libc's function, though a body, an initializer or `typeof` may.
        evaluates = any(token in ("=", "sizeof") or "typeof" in token for token in tokens) or ") {" in sources[key].text
        unseen = (token for token in tokens if token not in found)
        pending += [t for t in unseen if evaluates or not isinstance(scope.find(t), Export)]
        pending += _type_keys(tokens)
    return found


def _type_keys(tokens: list[str]) -> list[str]:
    """Attributes may stand between a keyword and its tag, so any name may be one."""
    keywords = ["typedef", *(tag for tag in ("struct", "union", "enum") if tag in tokens)]
    return [f"{keyword} {name}" for name in tokens if name.isidentifier() for keyword in keywords]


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
        file: name for file, name in names.items() if any(map(Path(file).is_relative_to, (*folders, *_BUILT_IN)))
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
