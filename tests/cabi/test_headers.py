"""Real headers as they ship, with the C compiler as the oracle."""

import ctypes
import os
import re
import subprocess

import pytest

import pyrtmod
from pyrtmod.cabi.namespace import usable_names
from pyrtmod.cabi.prototype import parse_type
from pyrtmod.cabi.types.base import Unsupported
from pyrtmod.cabi.types.pointers import innermost
from pyrtmod.cabi.types.records import Record
from support import unavailable

pytestmark = [pytest.mark.linux, pytest.mark.toolchain]
LIBRARIES = {
    "sqlite3.h": "sqlite3", "zlib.h": "z", "zstd.h": "zstd", "png.h": "png16", "curl/curl.h": "curl",
    "archive.h": "archive", "SDL2/SDL.h": "SDL2", "uv.h": "uv", "lmdb.h": "lmdb", "fftw3.h": "fftw3",
    "expat.h": "expat", "cblas.h": "blas", "yaml.h": "yaml", "sodium.h": "sodium",
    "stdio.h stdlib.h unistd.h signal.h pthread.h sys/socket.h sys/stat.h wchar.h": "c", "math.h": "m",
}  # fmt: skip
NEED_NO_PEERS = ("sqlite3", "z", "c", "m")
# What the compiler knows of itself or of its own run, which a header's reader does not copy.
OF_THE_COMPILER = re.compile(r"_|linux$|unix$")


@pytest.fixture(
    params=[
        pytest.param(headers, id=name, marks=[] if name in NEED_NO_PEERS else [pytest.mark.peers])
        for headers, name in LIBRARIES.items()
    ]
)
def subject(request, monkeypatch):
    """The module, and C text that includes the same headers."""
    name, headers = LIBRARIES[request.param], request.param.split()
    if not any(os.path.exists(f"{folder}/{headers[0]}") for folder in system_folders()):
        unavailable(f"needs {headers[0]}")
    with monkeypatch.context() as without_compiler:
        without_compiler.setenv("PATH", "")
        path = compiler(f"-print-file-name=lib{name}.so", env=ENVIRONMENT).strip()
        module = pyrtmod.load_module(path, header=headers)
    return module, "".join(f"#include <{header}>\n" for header in headers)


ENVIRONMENT = dict(os.environ)


def compiler(*arguments, text="", env=None):
    command = [os.environ.get("CC", "cc"), *map(str, arguments)]
    done = subprocess.run(command, input=text, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr[:4000]
    return done.stdout


def system_folders():
    return "/usr/include", f"/usr/include/{compiler('-print-multiarch').strip()}"


def test_the_exported_functions_bind(subject, tmp_path):
    module, includes = subject
    compiler("-fsyntax-only", "-aux-info", tmp_path / "listing", "-xc", "-", text=includes)
    listed = set(re.findall(r"(\w+) \((?!\*)", (tmp_path / "listing").read_text()))
    exported = listed.intersection(module.function_names())
    # ctypes has no way to pass these by value.
    exported = {name for name in exported if "f128" not in name}
    failed = sorted(name for name in exported if not hasattr(module.c, name))
    assert len(exported) > 40 and len(failed) <= len(exported) // 100, failed


def test_sizes_offsets_and_constants_equal_the_compilers(subject, tmp_path):
    module, includes = subject
    named = usable_names(module).items()  # which reads no variable, and runs no macro
    ours = {name: value for name, value in named if type(value) is int and not OF_THE_COMPILER.match(name)}
    for key in module.scope.definitions.index:
        if key.startswith(("struct ", "union ", "enum ", "typedef ")):
            ours |= measures(module, key.removeprefix("typedef "))
    lines = [f'printf("%d %llu\\n", ({e}) < 0, (unsigned long long)({e}));' for e in ours]
    program = f"{includes}int printf(const char *, ...);\nint main(void) {{\n" + "\n".join(lines) + "}"
    compiler("-w", "-xc", "-", "-o", tmp_path / "probe", "-DSDL_MAIN_HANDLED", text=program)
    rows = map(str.split, subprocess.check_output([tmp_path / "probe"], text=True).splitlines())
    theirs = [int(bits) - (int(is_negative) << 64) for is_negative, bits in rows]
    assert len(ours) > 10 and ours == dict(zip(ours, theirs, strict=True))


def measures(module, spelling):
    """C expressions about a type, with the values that its ctypes class gives."""
    type = parse_type(spelling, module.scope)
    if isinstance(type, Record) and type.layout is None:
        assert not module.scope.knows_tag(type.name), "it has a body, so it must have a layout"
        return {}
    if isinstance(innermost(type), Unsupported) or not type.has_size:
        return {}
    ctype = module.type(spelling)
    found = {f"sizeof({spelling})": ctypes.sizeof(ctype)}
    for member in [placed.member for placed in type.layout.named()] if isinstance(type, Record) else ():
        # A member may share its name with a macro, such as `sa_handler`.
        if member.bits is None and member.name not in module.scope.definitions.macros:
            found[f"__builtin_offsetof({spelling}, {member.name})"] = getattr(ctype, member.name).offset
    return found
