"""The preprocessor beside gcc, for this machine and for the cross compilers."""

import functools
import os
import re
import shutil
import subprocess

import pytest

from pyrtmod.cabi.lexer import is_name, tokenize
from pyrtmod.cabi.macros import Macro, expand
from pyrtmod.cabi.preprocess import features
from pyrtmod.cabi.preprocess.folders import header_folders
from pyrtmod.cabi.preprocess.predefined import predefined
from pyrtmod.cabi.preprocess.reader import Preprocessor
from pyrtmod.cabi.target import Target
from support import FIXTURES, unavailable

pytestmark = [pytest.mark.linux, pytest.mark.toolchain]

ARM, MINGW = "aarch64-linux-gnu-gcc", "x86_64-w64-mingw32-gcc"
TARGETS = {
    "gcc": None,
    ARM: Target("linux", "aarch64", pointer=8, long=8, long_double=16),
    MINGW: Target("win32", "x86_64", pointer=8, long=4, long_double=16),
}
LIBRARIES = """sqlite3.h zlib.h zstd.h png.h curl/curl.h archive.h SDL2/SDL.h uv.h lmdb.h fftw3.h
    expat.h cblas.h yaml.h sodium.h""".split()
STANDARD = "stdio.h stdlib.h stdint.h wchar.h math.h signal.h time.h sys/types.h unistd.h".split()


def gcc(compiler, text, *options):
    if shutil.which(compiler) is None:
        unavailable(f"{compiler} is not installed")
    done = subprocess.run([compiler, "-xc", *options, "-"], input=text, capture_output=True, encoding="utf-8")
    if missing := re.search(r"(\S+): No such file", done.stderr):
        unavailable(f"{missing[1]} is not installed")
    assert done.returncode == 0, done.stderr[:3000]
    return done


@functools.cache
def libc_folders(compiler):
    if compiler == "gcc":
        return header_folders("/usr/lib/libc.so")
    listed = re.findall(r"^ (/\S+)$", gcc(compiler, "", "-E", "-v").stderr, re.MULTILINE)
    return [folder for folder in map(os.path.realpath, listed) if "/lib/gcc" not in folder]


def preprocessor(compiler, folders=None):
    macros = {name: Macro(text) for name, text in predefined(TARGETS[compiler]).items()}
    return Preprocessor(macros, libc_folders(compiler) if folders is None else folders, set())


def our_tokens(compiler, text):
    lines = preprocessor(compiler).read(text, "<stdin>")
    return [token for line in lines if "<built-in>" not in line.file for token in line.tokens]


def gcc_tokens(compiler, text):
    """Without the compiler's own headers, whose text differs from ours."""
    tokens, is_own = [], False
    for line in gcc(compiler, text, "-E").stdout.splitlines():
        if line.startswith("# "):
            is_own = "/lib/gcc" in os.path.normpath(line.split('"')[1])
        elif not is_own and not line.lstrip().startswith("#pragma"):
            tokens += tokenize(line)
    return tokens


def gcc_macros(compiler, text):
    listed = re.findall(r"#define (\w+)(.*)", gcc(compiler, text, "-E", "-dM").stdout)
    return {name: Macro(definition) for name, definition in listed}


def includes(names):
    return "".join(f"#include <{name}>\n" for name in names)


def as_c(lines):
    return "".join(" ".join(line.tokens) + "\n" for line in lines)


@pytest.mark.parametrize("name", ["rescanning", "pasting", "variadic", "directives"])
def test_hard_cases(name):
    text = (FIXTURES / "preprocess" / f"{name}.h").read_text("utf-8")
    assert our_tokens("gcc", text) == gcc_tokens("gcc", text)


@pytest.mark.parametrize(
    ("compiler", "headers"),
    [*(("gcc", [name]) for name in LIBRARIES), *((compiler, STANDARD) for compiler in TARGETS), (MINGW, ["windows.h"])],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_real_headers_give_the_same_tokens(compiler, headers):
    expected = gcc_tokens(compiler, includes(headers))  # first, since it skips a header that is not installed
    assert our_tokens(compiler, includes(headers)) == expected


@pytest.mark.parametrize("compiler", TARGETS)
@pytest.mark.parametrize("step", [1, -1])
def test_built_in_headers_fit_the_c_library_in_any_order(compiler, step):
    names = ["stddef.h", "stdarg.h", "stdatomic.h", *STANDARD, "inttypes.h"][::step]
    text = includes(names) + "max_align_t a; va_list b; wint_t c; atomic_size_t d; void *e = NULL;"
    gcc(compiler, as_c(preprocessor(compiler).read(text, "text")), "-fsyntax-only")


@pytest.mark.parametrize("compiler", TARGETS)
def test_predefined_macros(compiler):
    theirs = {name: macro.definition for name, macro in gcc_macros(compiler, "").items()}
    ours = predefined(TARGETS[compiler])
    versions = {"__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__", "__VERSION__"}
    assert {name for name in ours if ours[name] != theirs.get(name)} <= versions
    needed = r"__(U?INT|SIZE|WCHAR|CHAR|LONG|BYTE|LP64|x86|aarch64|linux|MINGW)\w*|_WIN\d+"
    assert {name for name in theirs if re.fullmatch(needed, name)} <= set(ours)


@pytest.mark.parametrize("compiler", TARGETS)
def test_built_in_headers_define_the_same_constants(compiler):
    text = includes("limits.h float.h stdbool.h stddef.h stdint.h stdalign.h iso646.h".split())
    text += includes(["stdarg.h", "stdnoreturn.h"])
    reader = preprocessor(compiler)
    list(reader.read(text, "text"))
    theirs = gcc_macros(compiler, text)
    names = [n for n, m in theirs.items() if not n.startswith("_") and m.parameters is None]
    assert {n: expand([n], reader.macros) for n in names} == {n: expand([n], theirs) for n in names}


@pytest.mark.parametrize("compiler", TARGETS)
def test_features_are_claimed_only_if_gcc_has_them(compiler):
    kinds = ("_ATTRIBUTES", "_BUILTINS")
    lists = [value for name, value in vars(features).items() if name.endswith(kinds)]
    names = [name for listed in lists for name in listed if name.islower()]
    text = "".join(f"{n} __has_attribute(__{n}__) __has_builtin(__builtin_{n})\n" for n in names)
    ours, theirs = our_tokens(compiler, text), gcc_tokens(compiler, text)
    claims = enumerate(zip(ours, theirs, strict=True))
    assert [ours[i - i % 3] for i, (our, their) in claims if our not in ("0", their)] == []


@pytest.mark.parametrize("compiler", TARGETS)
def test_stand_ins_agree_with_the_c_library(compiler):
    """C allows a typedef to be repeated only with the same type."""
    text = includes([*STANDARD, "stdatomic.h"])
    lines = list(preprocessor(compiler, []).read(text, "text"))
    gcc(compiler, as_c(lines), "-fsyntax-only")
    declared = {token for line in lines for token in line.tokens if is_name(token)}
    assert {"size_t", "uint32_t", "FILE", "off_t", "time_t", "va_list"} <= declared
    scalars = [x for x in lines if x.file.endswith(("/types.h", "/stdint.h"))]
    gcc(compiler, text + as_c(scalars), "-fsyntax-only")


@pytest.mark.parametrize("compiler", TARGETS)
@pytest.mark.parametrize("names", [["sqlite3.h"], ["zlib.h", "zconf.h"], ["lmdb.h"], ["fftw3.h"]])
def test_headers_are_valid_c_without_the_c_library(tmp_path, compiler, names):
    installed = preprocessor("gcc")
    gcc("gcc", includes(names), "-E")
    list(installed.include(names[0]))
    for path in installed.files:
        if os.path.basename(path) in names:
            shutil.copy(path, tmp_path)
    lines = list(preprocessor(compiler, [str(tmp_path)]).include(names[0]))
    assert len(lines) > 50
    gcc(compiler, as_c(lines), "-fsyntax-only")


@pytest.mark.parametrize("compiler", ["gcc", MINGW])
def test_packing(compiler):
    pragmas = """(2) (push) (1) (push,4) (push,a,8) (push,1) (3) (pop,a) (pop,2) (pop) (pop) (pop) ()
        (push,N) (N) (push,0x4,b) (push,1) (pop,unknown) (show) (0)""".split()
    text = "#define N 1\n"
    for n, pragma in enumerate(pragmas):
        text += f"#pragma pack{pragma}\nstruct s{n} {{ long double x; }};\n"
    packs = [line.pack for line in preprocessor(compiler).read(text, "text")]
    assert len(packs) == len(pragmas)
    for n, pack in enumerate(packs):
        text += f'_Static_assert(_Alignof(struct s{n}) == {pack or 16}, "{pragmas[n]}");\n'
    gcc(compiler, text, "-fsyntax-only")
