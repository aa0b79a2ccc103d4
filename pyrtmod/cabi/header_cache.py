"""Read headers and C text into Definitions, through a cache.

An entry of the cache has a checksum of every file that went into it. It is a line with its own
checksum, and then plain data in `marshal`'s format. That and CRCs stand in for json and hashlib, either of
which takes longer to import than all the rest of a look-up.
"""

from __future__ import annotations

import marshal
import os
import sys
import zlib

from pyrtmod.binary.reader import open_regular
from pyrtmod.cabi.definitions import BUILT_IN, FORMAT_VERSION, Definitions
from pyrtmod.cabi.preprocess.folders import header_folders
from pyrtmod.cabi.target import Target, platform_name, this_target
from pyrtmod.dso import cache
from pyrtmod.dso.pkg_config_path import search_path as pkg_config_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from pyrtmod.cabi.pkg_config import CompilerFlags
    from pyrtmod.cabi.preprocess.reader import Preprocessor


_KIND = "header"
_OWN_TEXT = "<define>"


def read_headers(
    library: str, names: Sequence[str], include_dirs: Sequence[str], defines: Mapping[str, str]
) -> Definitions:
    """From the cache, if none of the files that went into them has changed."""
    usual, target = header_folders(library), this_target(library)
    release = sys.modules["pyrtmod"].__version__  # another may parse the same files differently
    packages = [(folder, os.stat(folder).st_mtime_ns) for folder in pkg_config_folders(library)]
    compiler = FORMAT_VERSION, marshal.version, release, platform_name(), target.is_msvc
    key = ascii([compiler, library, list(names), list(include_dirs), usual, dict(defines), packages])
    if definitions := _fetch(key):
        return definitions
    from pyrtmod.cabi.indexing import add_declarations
    from pyrtmod.cabi.pkg_config import read_with_flags

    def read(flags: CompilerFlags) -> Definitions:
        definitions = Definitions()
        reader = _preprocessor(definitions, target, flags.search_order(include_dirs, usual))
        for name, value in {**flags.defines, **defines}.items():  # one by one, so that none runs on into the next
            add_declarations(definitions, reader.read(f"#define {name} {value}", "<defines>"))
        for name in (*flags.first_headers, *names):
            add_declarations(definitions, reader.include(name))
        _store(key, definitions, reader, flags.files)
        return definitions

    return read_with_flags(library, read)


def extended(definitions: Definitions, text: str, library: str, include_dirs: Sequence[str]) -> Definitions:
    """A copy that also has what `text` defines, so that an error leaves nothing half-defined."""
    from pyrtmod.cabi.indexing import add_declarations
    from pyrtmod.cabi.pkg_config import CompilerFlags, read_with_flags

    def read(flags: CompilerFlags) -> Definitions:
        copy = Definitions(definitions.stored())
        reader = _preprocessor(copy, this_target(library), flags.search_order(include_dirs, header_folders(library)))
        for name, value in flags.defines.items():
            if name not in copy.macros:
                add_declarations(copy, reader.read(f"#define {name} {value}", "<defines>"))
        add_declarations(copy, reader.read(text, _OWN_TEXT), _OWN_TEXT)
        return copy

    return read_with_flags(library, read) if "include" in text else read(CompilerFlags([]))


def _preprocessor(definitions: Definitions, target: Target, folders: list[str]) -> Preprocessor:
    from pyrtmod.cabi.macros import Macro
    from pyrtmod.cabi.preprocess.predefined import predefined
    from pyrtmod.cabi.preprocess.reader import Preprocessor

    if not definitions.macros:
        definitions.macros.update({n: Macro(text, BUILT_IN, 0) for n, text in predefined(target).items()})
    return Preprocessor(definitions.macros, folders, definitions.once)


def _checksum(content: bytes) -> str:
    return f"{len(content):x}{zlib.crc32(content):08x}"


def _fetch(key: str) -> Definitions | None:
    """None if there is no entry, or it is damaged or out of date."""
    try:
        checksum, _, content = cache.read_record(_checksum(key.encode()), _KIND).partition(b"\n")
        if checksum != _checksum(content).encode():
            return None
        entry = marshal.loads(content)
        # A file that appears where a search found nothing would now be included instead.
        if entry["key"] != key or any(map(os.path.isfile, entry["absent"])):
            return None
        for path, expected in entry["files"].items():
            with open_regular(path) as file:
                if _checksum(file.read()) != expected:
                    return None
    except OSError:
        return None
    return Definitions(entry["definitions"])


def _store(key: str, definitions: Definitions, reader: Preprocessor, pc_files: Mapping[str, bytes]) -> None:
    entry = {
        "key": key,
        "files": {path: _checksum(content) for path, content in {**reader.files, **pc_files}.items()},
        "absent": sorted(reader.absent),
        "definitions": definitions.stored(),
    }
    content = marshal.dumps(entry)
    try:
        cache.write_record(_checksum(key.encode()), f"{_checksum(content)}\n".encode() + content, _KIND)
    except OSError:
        pass  # without a cache, as on a read-only system, headers are only slower
