"""Read headers and C text into Definitions."""

from __future__ import annotations

from pyrtmod.cabi import header_cache
from pyrtmod.cabi.definitions import BUILT_IN, Definitions
from pyrtmod.cabi.preprocess.platform import header_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from pyrtmod.cabi.preprocess.reader import Preprocessor

_OWN_TEXT = "<define>"


def read_headers(
    library: str, names: Sequence[str], include_dirs: Sequence[str], defines: Mapping[str, str]
) -> Definitions:
    """From the cache, if none of the files that went into them has changed."""
    folders = [*include_dirs, *header_folders(library)]
    key = header_cache.key_for(names, folders, defines)
    definitions = header_cache.fetch(key)
    if definitions is None:
        from pyrtmod.cabi.parse.sources import add_declarations

        definitions = Definitions()
        reader = _preprocessor(definitions, folders)
        for name, value in defines.items():  # one by one, so that none runs on into the next
            add_declarations(definitions, reader.read(f"#define {name} {value}", "<defines>"))
        for name in names:
            add_declarations(definitions, reader.include(name))
        header_cache.store(key, definitions, reader.files, reader.absent)
    return definitions


def extended(
    definitions: Definitions, text: str, library: str, include_dirs: Sequence[str]
) -> Definitions:
    """A copy that also has what `text` defines, so that an error leaves nothing half-defined."""
    from pyrtmod.cabi.parse.sources import add_declarations

    copy = Definitions(definitions.stored())
    reader = _preprocessor(copy, [*include_dirs, *header_folders(library)])
    add_declarations(copy, reader.read(text, _OWN_TEXT), _OWN_TEXT)
    return copy


def _preprocessor(definitions: Definitions, folders: list[str]) -> Preprocessor:
    from pyrtmod.cabi.preprocess.macros import Macro
    from pyrtmod.cabi.preprocess.platform import predefined
    from pyrtmod.cabi.preprocess.reader import Preprocessor

    if not definitions.macros:
        definitions.macros.update({n: Macro(text, BUILT_IN, 0) for n, text in predefined().items()})
    return Preprocessor(definitions.macros, folders, definitions.once)
