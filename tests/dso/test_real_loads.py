"""Inspection names the files that a real load maps."""

import os
import shutil
import subprocess
import sys
from importlib import metadata

import pytest

from pyrtmod import DSOLibrary, LoadError, inspect_library, load_module
from support import child, unavailable

pytestmark = [pytest.mark.glibc, pytest.mark.toolchain]
LINK = "-Wl,--no-as-needed"


def assert_agrees(path, **options):
    code = "import real_loads; print(*real_loads.compare(path))"
    assert child(code, path=os.path.realpath(path), **options) == "agrees"


def found(path, name):
    (dependency,) = (d for d in inspect_library(path).dependencies if d.name == name)
    return dependency


def test_a_sample_of_the_machines_libraries():
    code = """
        import random, real_loads
        paths = [path for path in real_loads.libraries() if os.path.getsize(path) < 1 << 20]
        counts = real_loads.survey(random.Random(1).sample(paths, min(40, len(paths))))
        print(counts["wrong"], counts["agrees"] >= 0.8 * counts.total() > 0)
    """
    output = child(code)
    assert output.splitlines()[-1] == "0 True", output


@pytest.mark.parametrize("tunables", ["", "glibc.cpu.hwcaps=-AVX2", "glibc.cpu.hwcaps=-SSE4_2"])
@pytest.mark.parametrize("rpath", [True, False])
def test_builds_for_processor_levels(cc, tmp_path, monkeypatch, tunables, rpath):
    plain = cc("int level;", name="deps/liblevel.so")
    for level in ("x86-64-v2", "x86-64-v3", "x86-64-v4", "x86-64-v99"):
        (folder := plain.parent / "glibc-hwcaps" / level).mkdir(parents=True)
        shutil.copy(plain, folder)
    flags = [f"-Wl,-rpath,{plain.parent}"] if rpath else []
    top = cc("int top;", LINK, f"-L{plain.parent}", "-llevel", *flags)
    monkeypatch.setenv("PYRTMOD_LIBRARY_PATH", str(plain.parent))
    assert_agrees(top, env={"GLIBC_TUNABLES": tunables})


def test_a_bare_name_takes_the_build_for_this_processor(cc, tmp_path):
    plain = cc("int level;", name="deps/liblevel.so")
    for level in ("x86-64-v2", "x86-64-v99"):
        (folder := plain.parent / "glibc-hwcaps" / level).mkdir(parents=True)
        shutil.copy(plain, folder)
    code = """
        import ctypes, real_loads
        found = pyrtmod.find_library("level")
        ctypes.CDLL("liblevel.so")
        print(found in real_loads.mapped_files())
    """
    assert child(code, env={"LD_LIBRARY_PATH": plain.parent}) == "True"


@pytest.mark.parametrize("form", ["/absent;{absolute}", "$ORIGIN/{relative}", "/absent:${{ORIGIN}}/{relative}"])
def test_the_forms_of_the_library_path(cc, form):
    inner = cc("int inner;", name="deps/libinner.so")
    top = cc("int top;", LINK, f"-L{inner.parent}", "-linner")
    relative = os.path.relpath(inner.parent, os.path.dirname(os.path.realpath(sys.executable)))
    env = {"LD_LIBRARY_PATH": form.format(absolute=inner.parent, relative=relative)}
    assert_agrees(top, env=env)
    code = 'print(pyrtmod.inspect_library(top).dependencies[0].found_by, pyrtmod.find_library("inner"))'
    assert child(code, env=env, top=top) == f"LD_LIBRARY_PATH {inner}"


def test_the_loader_cache_prefers_what_a_folder_would(cc, tmp_path):
    """A cache that ldconfig makes for a root of the test's own."""
    from pyrtmod.dso.systems import ld_cache, system

    plain = cc("int level;", "-Wl,-soname,liblevel.so.1", name="root/opt/liblevel.so.1")
    for level in ("x86-64-v2", "x86-64-v3", "x86-64-v99"):
        (folder := plain.parent / "glibc-hwcaps" / level).mkdir(parents=True)
        shutil.copy(plain, folder)
    root = tmp_path / "root"
    (root / "conf").write_text("/opt")
    subprocess.run(["/sbin/ldconfig", "-r", root, "-f", "/conf", "-C", "/cache"], check=True)
    listed = ld_cache.read_cache(str(root / "cache"))["liblevel.so.1"]
    folders = filter(os.path.isdir, system.with_variants(str(plain.parent)))
    assert [f"{root}{os.path.dirname(path)}" for path in listed] == list(folders)


def test_a_library_that_forbids_the_default_folders(cc):
    top = cc("int top;", LINK, "-l:libsqlite3.so.0", "-Wl,-z,nodefaultlib,--enable-new-dtags,-rpath,/no")
    code = """
        import real_loads
        sys.prefix = sys.base_prefix = "/no"
        os.environ.pop("CONDA_PREFIX", None)
        print(real_loads.compare(path)[0])
    """
    assert child(code, path=top) == "refused"


def test_the_interpreters_rpath(cc, tmp_path):
    """A copy of this Python, given an RPATH as conda's have."""
    if not shutil.which("patchelf"):
        unavailable("needs patchelf")
    python = shutil.copy(os.path.realpath(sys.executable), tmp_path / "python")
    rpath = f"$ORIGIN/private:{sys.base_prefix}/lib"
    subprocess.run(["patchelf", "--force-rpath", "--set-rpath", rpath, python], check=True)
    inner = cc("int inner;", name="private/libinner.so")
    flags = LINK, f"-L{inner.parent}", "-linner"
    code = "print(pyrtmod.inspect_library(path).dependencies[0].found_by)"
    options = {"python": python, "env": {"PYTHONHOME": sys.base_prefix}}
    top = cc("int top;", *flags)
    assert child(code, path=top, **options) == "interpreter's RPATH"
    assert_agrees(top, **options)
    with_runpath = cc("int top;", *flags, "-Wl,--enable-new-dtags,-rpath,/nowhere")
    assert child(code, path=with_runpath, **options) == "None"


def test_musl_sees_the_rpath_of_an_interpreter_that_is_not_position_independent(tmp_path):
    """Debian's Python is one. musl's rules load nothing, so they can be asked here."""
    if not shutil.which("patchelf") or not os.path.exists("/usr/bin/python3"):
        unavailable("needs patchelf and the system's Python")
    python = shutil.copy("/usr/bin/python3", tmp_path / "python")
    subprocess.run(["patchelf", "--set-rpath", "$ORIGIN/private", python], check=True)
    code = """
        from pyrtmod.binary.symbols import Tables
        from pyrtmod.dso.systems.musl import Musl
        print(*dict(Musl().search_rules([("top", Tables())]))["interpreter's RPATH"])
    """
    assert child(code, {"PYTHONHOME": "/usr"}, python) == str(tmp_path / "private")


def test_a_name_that_is_mapped_already(cc, tmp_path):
    first, _ = (cc("int v;", "-Wl,-soname,libtaken.so", name=f"{d}/libtaken.so") for d in "ab")
    top = cc("int top;", LINK, first, f"-Wl,-rpath,{tmp_path}/b")
    with DSOLibrary(first):
        assert inspect_library(top, own_dependencies=False).dependencies[0].path == str(first)
        assert found(top, "libtaken.so").path == str(tmp_path / "b" / "libtaken.so")
    assert found(top, "libtaken.so").path == str(tmp_path / "b" / "libtaken.so")


def test_filters(cc):
    top = cc("int f(void) { return 1; }", "-Wl,--filter=libfiltee.so", "-Wl,-rpath,$ORIGIN")
    assert [p.kind for p in inspect_library(top).problems] == ["missing-dependency"]
    with pytest.raises(LoadError, match=r"its dependency libfiltee\.so was not found"):
        DSOLibrary(top)
    filtee = cc("int f(void) { return 2; }", name="elsewhere/libfiltee.so")
    with load_module(top, search=filtee.parent) as module:
        assert module.declare("int f(void)")() == 2
    shutil.copy(filtee, top.parent)
    assert_agrees(top)


def test_an_auxiliary_filter_may_be_missing(cc):
    top = cc("int f;", "-Wl,--auxiliary=libspare.so", "-Wl,-rpath,$ORIGIN")
    assert_agrees(top)
    spare = cc("int f;", name="libspare.so")
    assert found(top, "libspare.so").path == str(spare)
    assert_agrees(top)


@pytest.mark.peers
def test_nvidias_wheels(cc):
    try:
        files = [*metadata.files("nvidia-cusparse"), *metadata.files("nvidia-nvjitlink")]
    except metadata.PackageNotFoundError:
        unavailable("NVIDIA's wheels are not installed; they are in the peers dependency group")
    cusparse, jitlink = (
        str(next(file.locate() for file in files if file.name.startswith(name)))
        for name in ("libcusparse.so", "libnvJitLink.so")
    )
    source = """int cusparseGetProperty(int, int *), nvJitLinkVersion(unsigned *, unsigned *);
        int sparse(void) { int major; return cusparseGetProperty(0, &major) ? -1 : major; }
        int jit(void) { unsigned a, b; return nvJitLinkVersion(&a, &b) ? -1 : a; }"""
    path = cc(source, cusparse, jitlink)
    code = """
        import ctypes, pytest
        with pytest.raises(OSError, match="libcusparse"):
            ctypes.CDLL(path)
        report = pyrtmod.inspect_library(path)
        assert {cusparse, jitlink} <= {d.path for d in report.dependencies} and report.loadable
        assert pyrtmod.find_library("cusparse") == cusparse
        module = pyrtmod.load_module(path)
        print(module.declare("int sparse(void)")(), module.declare("int jit(void)")())
    """
    majors = [metadata.version(f"nvidia-{name}").split(".")[0] for name in ("cusparse", "nvjitlink")]
    assert child(code, path=path, cusparse=cusparse, jitlink=jitlink).split() == majors
    assert_agrees(path)


def test_the_trial_of_packed_relocations_agrees_with_glibcs_version():
    from pyrtmod.dso.systems import glibc, musl, system

    assert musl.applies_packed_relocations(system) == (glibc.GLIBC_VERSION >= (2, 36))
