"""pkg-config's .pc files, read with no process started: which package a library is, and where it lies."""

from __future__ import annotations

import os
import re
import shlex
import sys

from pyrtmod.binary.reader import open_regular
from pyrtmod.dso.paths import folders_in
from pyrtmod.dso.pkg_config_path import search_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

_MAX_TEXT = 1 << 20  # of a file, and of all that its variables expand to
_FEW = 16  # .pc files in a folder, as under the prefix of a single project
_LINE = r"\s*([\w.]+)\s*([:=])\s*(.*)"
_COMMENT = r"(?<!\\)#.*"
_VARIABLE = r"\$\$|\$\{([^{}]*)\}"
_REQUIREMENT = r"([^\s,<>=!]+)(?:\s*[<>=!]+\s*[^\s,]+)?"
# Stands for ${pcfiledir} until a field is cut into words, since that folder's name may hold blanks or quotes.
_OWN_FOLDER = "\0"


class Package:
    """One .pc file. Raises ValueError if it is beyond the limit of size."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path = path
        self.content = content
        self.folder = os.path.dirname(path)
        self._fields = _fields_in(os.fsdecode(content))

    def options(self, field: str, *flags: str) -> list[tuple[str, str]]:
        """Each of `flags` that occurs in a field, with its value: ("-I", "x") for `-Ix` and for `-I x`."""
        found = []
        words = iter(self.words(field))
        for word in words:
            if flag := next(filter(word.startswith, flags), None):
                found.append((flag, word.removeprefix(flag) or next(words, "")))
        return found

    def words(self, field: str) -> list[str]:
        text = self._fields.get(field, "")
        try:
            words = shlex.split(text) if re.search(r"""["'\\]""", text) else text.split()
        except ValueError:  # a quote has no end, for which pkg-config too drops the field
            return []
        return [word.replace(_OWN_FOLDER, self.folder) for word in words]

    def link_names(self) -> list[str]:
        """Its libraries, as `-l` names them."""
        return [name.removeprefix(":") for _, name in self.options("libs", "-l")]

    def library_folders(self) -> list[str]:
        """Its `-L` folders. A relative one would depend on the working directory, which is never searched."""
        folders = [os.path.normpath(folder) for _, folder in self.options("libs", "-L") if os.path.isabs(folder)]
        if sys.platform == "win32":  # -L leads to the import library, not to the DLL
            folders += [os.path.join(os.path.dirname(folder), "bin") for folder in folders]
        return folders

    def requirements(self) -> list[str]:
        """The private ones too, since their headers and shared libraries are needed all the same."""
        return re.findall(
            _REQUIREMENT, f"{self._fields.get('requires', '')},{self._fields.get('requires.private', '')}"
        )


def _fields_in(text: str) -> dict[str, str]:
    """By their names in lower case, with variables expanded."""
    variables = {"pcfiledir": _OWN_FOLDER}
    fields: dict[str, str] = {}
    room = _MAX_TEXT

    def expansion(match: re.Match[str]) -> str:
        nonlocal room
        value = "$" if match[1] is None else variables.get(match[1], "")
        room -= len(value)
        if room < 0:
            raise ValueError(f"its variables expand to over {_MAX_TEXT} characters")
        return value

    for line in re.sub(r"\\\r?\n", "", text.removeprefix("\ufeff").replace("\0", "")).splitlines():
        if match := re.fullmatch(_LINE, re.sub(_COMMENT, "", line).replace("\\#", "#").rstrip()):
            name, separator, value = match.groups()
            value = re.sub(_VARIABLE, expansion, value)
            if separator == "=":
                variables[name] = value
            else:
                fields[name.lower()] = f"{fields.get(name.lower(), '')} {value}"
    return fields


def _read(path: str) -> Package | None:
    """None for a file that is absent or damaged: one such must not hide the others."""
    try:
        with open_regular(path) as file:
            content = file.read(_MAX_TEXT + 1)
        return Package(path, content) if len(content) <= _MAX_TEXT else None
    except (OSError, ValueError):
        return None


# Finding packages


def _named(name: str, folders: Iterable[str]) -> Iterator[Package]:
    return filter(None, (_read(os.path.join(folder, f"{name}.pc")) for folder in folders))


def _candidates(stem: str, folders: Sequence[str], thorough: bool) -> Iterator[Package]:
    """The packages that may link a library of this name, the likeliest first in each folder.

    A system has hundreds, which take longer to read than most headers. So of those, the ones with an unlike name
    count only in a `thorough` search.
    """
    beginning = re.split(r"(?<=.)[\W\d_]", stem.lower())[0]  # hdf5-serial.pc is like libhdf5_serial.so
    chosen = folders_in("PKG_CONFIG_PATH")
    unlike: list[str] = []
    for folder in folders:
        try:
            names = sorted(file.removesuffix(".pc") for file in os.listdir(folder) if file.endswith(".pc"))
        except OSError:
            continue
        names.sort(key=lambda name: name not in (stem, f"lib{stem}"))
        for name in names:
            if folder in chosen or len(names) <= _FEW or name.lower().removeprefix("lib").startswith(beginning):
                yield from _named(name, [folder])
            elif thorough:
                unlike.append(os.path.join(folder, f"{name}.pc"))
    yield from filter(None, map(_read, unlike))


def with_requirements(packages: Iterable[Package], library: str | None = None) -> list[Package]:
    """These, and then all that they require. One that is not installed is left out."""
    found = {package.path: package for package in packages}
    chosen, others = folders_in("PKG_CONFIG_PATH"), search_path(library)
    pending, names = list(found.values()), set()
    for package in pending:
        for name in package.requirements():
            # A system's package needs the system's others, even if the environment has some of their names.
            required = None if name in names else next(_named(name, [*chosen, package.folder, *others]), None)
            names.add(name)
            if required and found.setdefault(required.path, required) is required:
                pending.append(required)
    return pending


# From a name to a library, and from a library to its package


def libraries_named(name: str) -> Iterator[tuple[str, list[str]]]:
    """What a bare name may stand for: a library's link name, and the folders to search for it first.

    `name` is a package, which stands for its first library, or a library that a package links.
    """
    stem = _stem(name)
    for package in _candidates(stem, search_path(), thorough=True):
        is_namesake = os.path.basename(package.path) in (f"{name}.pc", f"lib{name}.pc")
        if is_namesake or stem in map(_stem, package.link_names()):
            packages = with_requirements([package])
            linked = [link_name for each in packages for link_name in each.link_names()]
            if linked:
                link_name = name if stem in map(_stem, linked) else linked[0]
                yield link_name, [folder for each in packages for folder in each.library_folders()]


def package_of(library: str, *, thorough: bool = False) -> Package | None:
    """The package whose first library is this file. A later `-l` is often just a dependency, as `-lm` is.

    A `thorough` search takes those too, and reads every .pc file.
    """
    for package in _candidates(_stem(library), search_path(library), thorough):
        names = package.link_names()
        if any(_links(package, name, library) for name in (names if thorough else names[:1])):
            return package
    return None


def library_folders(library: str) -> list[str]:
    """Where a linker would look for what this library needs."""
    package = package_of(library, thorough=True)
    packages = with_requirements([package], library) if package else []
    return list(dict.fromkeys(folder for each in packages for folder in each.library_folders()))


def _links(package: Package, link_name: str, library: str) -> bool:
    """If the package's folders have a file for the name, it must be this one: there may be several builds."""
    stem, own_stem = _stem(link_name), _stem(library)
    for folder in (*package.library_folders(), os.path.dirname(package.folder)):
        for file in (link_name, f"lib{link_name}.so", f"lib{link_name}.dylib"):
            if os.path.isfile(path := os.path.join(folder, file)):
                if os.path.islink(path):
                    return os.path.realpath(path) == os.path.realpath(library)
                # It may be a linker script, or a copy, for a file beside it that has a version in its name.
                return stem == own_stem and os.path.dirname(os.path.realpath(library)) == os.path.realpath(folder)
    return stem == own_stem


def _stem(name: str) -> str:
    """`z` for z, libz.so.1, libz.1.dylib and libz-1.dll."""
    file = os.path.basename(name)
    match = re.fullmatch(r"(?:lib)?(.+?)(?:\.so(?:\.\d+)*|(?:\.\d+)?\.dylib|(?:-\d+)?\.dll)", file)
    return match[1] if match else file
