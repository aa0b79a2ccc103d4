"""Headers that were read before, as JSON, with the hash of every file that went into them."""

from __future__ import annotations

import json
import os

from pyrtmod.binary import open_regular
from pyrtmod.cabi.definitions import FORMAT_VERSION, Definitions, platform_name
from pyrtmod.dso import cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

# Raise it when the parser or a built-in header changes, so that older entries are passed over.
_READER_VERSION = 1


def key_for(*request: object) -> str:
    text = json.dumps([FORMAT_VERSION, _READER_VERSION, platform_name(), *request])
    return cache.digest_of([text.encode()])


def fetch(key: str) -> Definitions | None:
    """None if there is no entry, or it is damaged or out of date."""
    try:
        entry = json.loads(cache.read_record(key))
        # A file that appears where a search found nothing would now be included instead.
        if any(map(os.path.isfile, entry["absent"])):
            return None
        for path, digest in entry["files"].items():
            with open_regular(path) as file:
                if cache.digest_of([file.read()]) != digest:
                    return None
    except OSError:
        return None
    return Definitions(entry["definitions"])


def store(
    key: str, definitions: Definitions, files: Mapping[str, bytes], absent: Iterable[str]
) -> None:
    entry = {
        "files": {path: cache.digest_of([content]) for path, content in files.items()},
        "absent": sorted(absent),
        "definitions": definitions.stored(),
    }
    try:
        cache.write_record(key, json.dumps(entry, separators=(",", ":")).encode())
    except OSError:
        pass  # without a cache, as on a read-only system, headers are only slower
