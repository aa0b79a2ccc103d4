"""The tests that cannot apply to musl, by reason. A test can also be marked `glibc`."""

import inspect
import sys
import sysconfig

IS_MUSL = sys.platform == "linux" and "musl" in sysconfig.get_config_var("HOST_GNU_TYPE")
# An entry is a piece of a test's source, or of its id if it begins with "test_".
NOT_ON_MUSL = {
    "musl never unmaps a library": ["not is_mapped("],
    "musl has no RTLD_DEEPBIND": ["deepbind=True"],
    "musl ignores symbol versions": ["--version-script"],
    "Debian has no C++ or OpenMP runtime for musl": ['language="cc"', "-fopenmp"],
}
_ENTRIES = [entry for entries in NOT_ON_MUSL.values() for entry in entries]


def is_listed(item):
    if item.get_closest_marker("musl"):
        return False
    source = inspect.getsource(item.function)
    return any(
        entry in (item.nodeid if entry.startswith("test_") else source) for entry in _ENTRIES
    )
