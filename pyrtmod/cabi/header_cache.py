"""Headers that were read before, with a checksum of every file that went into them.

An entry is two lines of JSON: the checksum of the second, and the second. The sums are CRCs, since
importing hashlib takes longer than all the rest of a look-up.
"""

from __future__ import annotations

import json
import os
import sys
import zlib

from pyrtmod.binary import open_regular
from pyrtmod.cabi.definitions import FORMAT_VERSION, Definitions, platform_name
from pyrtmod.dso import cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping


def key_for(*request: object) -> str:
    release = sys.modules["pyrtmod"].__version__  # another may parse the same files differently
    return json.dumps([FORMAT_VERSION, release, platform_name(), *request])


def _checksum(content: bytes) -> str:
    return f"{len(content):x}{zlib.crc32(content):08x}"


def fetch(key: str) -> Definitions | None:
    """None if there is no entry, or it is damaged or out of date."""
    try:
        checksum, _, content = cache.read_record(_checksum(key.encode())).partition(b"\n")
        if checksum != json.dumps(_checksum(content)).encode():
            return None
        entry = json.loads(content)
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


def store(
    key: str, definitions: Definitions, files: Mapping[str, bytes], absent: Iterable[str]
) -> None:
    entry = {
        "key": key,
        "files": {path: _checksum(content) for path, content in files.items()},
        "absent": sorted(absent),
        "definitions": definitions.stored(),
    }
    content = json.dumps(entry, separators=(",", ":")).encode()
    try:
        cache.write_record(
            _checksum(key.encode()), b'"%s"\n%s' % (_checksum(content).encode(), content)
        )
    except OSError:
        pass  # without a cache, as on a read-only system, headers are only slower
