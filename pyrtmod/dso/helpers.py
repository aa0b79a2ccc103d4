"""The libraries that another opens by itself with `dlopen`, and that the system would not find.

Their names are among its strings. They are loaded with it, and so answer to those names when it asks.
A search path would be lazier, but a helper that the loader opened by itself would get no plan of its own.
"""

from __future__ import annotations

import os

from pyrtmod.dso.nodes import Node, fallback_places, search_as_the_system, search_elsewhere, search_given_folders
from pyrtmod.dso.systems import system
from pyrtmod.dso.wheels import files_starting_with

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_MAX_SEGMENT = 16 << 20  # a larger one holds weights or device code, and would take long to go through
_MAX_NAME = 255
_IN_NAMES = bytes(byte for byte in range(128) if chr(byte).isalnum() or chr(byte) in "_+-.%")
_MIN_PREFIX = len("libxy")  # of a name that is put together with printf


def helpers_of(user: Node, tree: list[Node]) -> Iterator[Node]:
    linked = {name for node in tree for name in (node.name, node.tables.soname)}
    mentioned = (text for text in dict.fromkeys(_file_names_in(user)) if text not in linked)
    for name in dict.fromkeys(name for text in mentioned for name in _matching(text, user)):
        if name in linked or (system.is_singleton(name) and system.is_mapped(name)):
            continue
        helper = Node(name, user.request, user)
        if not search_given_folders(helper) and not search_as_the_system(helper):
            search_elsewhere(helper, in_packages=False)
        if helper.is_supplied and not helper.problem:
            yield helper


def _file_names_in(node: Node) -> Iterator[str]:
    """The last word of each string that ends like a library's name. The linker merges strings with equal ends."""
    segments = [segment for segment in node.tables.segments if not segment.writable]
    if segments and not segments[-1].executable:  # then the code lies apart from the constants
        segments = [segment for segment in segments if not segment.executable]
    with node.open() as file:
        for segment in (segment for segment in segments if segment.size <= _MAX_SEGMENT):
            file.seek(segment.offset)
            data, place = file.read(segment.size), 0
            while (place := data.find(b".so", place + 1)) >= 0:
                before = data[max(place - _MAX_NAME, 0) : place].rpartition(b"\0")[2]
                version = data[place + 3 : place + _MAX_NAME].partition(b"\0")[0]
                stem = before[len(before.rstrip(_IN_NAMES)) :]
                if stem and not version.strip(b"0123456789.%dius") and not before.endswith(b"/" + stem):
                    yield (stem + b".so" + version).decode()


def _matching(text: str, user: Node) -> list[str]:
    """The name itself, or for a format such as "libcudnn_%s.so.%d", the names of the files that fit it."""
    prefix, *pieces = text.split("%")
    if not pieces:
        return [text]
    if len(prefix) < _MIN_PREFIX:
        return []
    from fnmatch import filter as matching

    folders = [*user.request.search, *(folder for _, folders in fallback_places() for folder in folders)]
    names = [name for folder in filter(os.path.isdir, folders) for name in sorted(os.listdir(folder))]
    names += map(os.path.basename, files_starting_with(prefix))
    return matching(names, "*".join([prefix, *(piece[1:] for piece in pieces)]))
