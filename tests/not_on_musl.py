"""The tests that cannot apply to musl, by reason. New ones can be marked `glibc` instead."""

import sys
import sysconfig

IS_MUSL = sys.platform == "linux" and "musl" in sysconfig.get_config_var("HOST_GNU_TYPE")
# A name is a file under tests/, a test in it, or the start of one with its parameters.
NOT_ON_MUSL = {}


def is_listed(item):
    name = item.nodeid.removeprefix("tests/")
    return any(
        name == entry or name.startswith((f"{entry}::", f"{entry}[", f"{entry}-", f"{entry}]"))
        for entries in NOT_ON_MUSL.values()
        for entry in entries
    )
