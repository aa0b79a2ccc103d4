"""dyld's search and the diagnosis of real Mach-O files. Inspection loads nothing, so Linux will do."""

import ast
import sysconfig

import apple
import pytest

from support import child

pytestmark = [pytest.mark.linux, pytest.mark.toolchain]
ARCH = {"x86_64": "x86_64", "aarch64": "arm64"}.get(sysconfig.get_platform().rpartition("-")[2])


def inspect_as_macos(path, executable=None, env=None):
    code = """
        from pyrtmod.dso import systems
        from pyrtmod.dso.systems.macos import MacOS
        systems.system = MacOS()
        sys.executable = executable or sys.executable
        report = pyrtmod.inspect_library(path)
        files = [os.path.normpath(d.path) for d in report.dependencies if d.path]
        print(repr((files, {problem.kind: problem.message for problem in report.problems})))
    """
    return ast.literal_eval(child(code, env, path=path, executable=executable))


def link(folder, name, needs=None, *flags, prefix="@rpath", arch=ARCH):
    call = f"{needs.stem[3:]}()" if needs else "1"
    text = f"int {call};" if needs else ""
    text += f"int {name}(void) {{ return {call}; }}"
    flags = "-install_name", f"{prefix}/lib{name}.dylib", *filter(None, [needs]), *flags
    return apple.build(folder / f"lib{name}.dylib", text, *flags, arch=arch)


def test_run_paths_are_inherited(tmp_path):
    leaf = link(tmp_path / "deps", "leaf")
    mid = link(tmp_path / "deps", "mid", leaf)
    top = link(tmp_path / "app", "top", mid, "-rpath", "/absent", "-rpath", "@loader_path/../deps")
    assert inspect_as_macos(top) == ([str(mid), str(leaf)], {})
    leaf.unlink()
    message = inspect_as_macos(top)[1]["missing-dependency"]
    assert "libtop.dylib -> @rpath/libmid.dylib -> @rpath/libleaf.dylib" in message
    assert f"{tmp_path}/deps" in message and "/absent" in message


def test_loader_path_is_that_of_the_real_file(tmp_path):
    leaf = link(tmp_path / "real" / "sub", "leaf", prefix="@loader_path/sub")
    (tmp_path / "link.dylib").symlink_to(link(tmp_path / "real", "top", leaf))
    assert inspect_as_macos(tmp_path / "link.dylib") == ([str(leaf)], {})


@pytest.mark.parametrize("prefix", ["@executable_path/../lib", "@rpath"])
def test_the_interpreter_takes_part(tmp_path, prefix):
    flags = "-rpath", "@executable_path/../lib"
    python = apple.build(tmp_path / "bin/python", "int main() {}", *flags, kind="-execute", arch=ARCH)
    leaf = link(tmp_path / "lib", "leaf", prefix=prefix)
    top = link(tmp_path / "app", "top", leaf)
    assert inspect_as_macos(top, executable=python) == ([str(leaf)], {})


@pytest.mark.parametrize(
    ("variable", "winner"), [("DYLD_LIBRARY_PATH", "other"), ("DYLD_FALLBACK_LIBRARY_PATH", "app")]
)
def test_variables(tmp_path, variable, winner):
    other, leaf = link(tmp_path / "other", "leaf"), link(tmp_path / "app", "leaf")
    top = link(tmp_path / "app", "top", leaf, "-rpath", "@loader_path")
    env = {variable: other.parent}
    assert inspect_as_macos(top, env=env) == ([str(tmp_path / winner / leaf.name)], {})
    leaf.unlink()
    assert inspect_as_macos(top, env=env) == ([str(other)], {})


def test_frameworks(tmp_path):
    folder = tmp_path / "Frameworks" / "Demo.framework"
    name = "/Absent/Demo.framework/Versions/A/Demo"
    demo = apple.build(folder / "Versions/A/Demo", "int demo(void) { return 1; }", "-install_name", name, arch=ARCH)
    (folder / "Demo").symlink_to("Versions/A/Demo")
    top = apple.build(tmp_path / "libtop.dylib", "int demo(); int top(void) { return demo(); }", demo, arch=ARCH)
    assert inspect_as_macos(top, env={"DYLD_FRAMEWORK_PATH": folder.parent}) == ([str(demo)], {})
    code = """
        from pyrtmod.dso import systems
        from pyrtmod.dso.systems.macos import MacOS
        systems.system = MacOS()
        systems.system.has_builtin = "/System/Library/Frameworks/OpenCL.framework/OpenCL".__eq__  # dyld's cache
        print(pyrtmod.find_library("Demo", search=folder), pyrtmod.find_library("OpenCL"))
    """
    found = child(code, folder=folder.parent).split()
    assert found == [str(folder / "Demo"), "/System/Library/Frameworks/OpenCL.framework/OpenCL"]


def test_a_weak_dependency_may_be_missing(tmp_path):
    weak = link(tmp_path, "weak")
    top = link(tmp_path, "top", None, "-weak_library", weak)
    weak.unlink()
    assert inspect_as_macos(top)[1] == {}


def test_faults_of_a_dependency(tmp_path):
    leaf = link(tmp_path, "leaf", prefix="@loader_path")
    top = link(tmp_path, "top", leaf)
    leaf.write_bytes(leaf.read_bytes()[:-1])
    assert str(leaf) in inspect_as_macos(top)[1]["truncated"]
    apple.build(leaf, "int renamed(void) { return 1; }", arch=ARCH)
    assert "leaf  [@loader_path/libleaf.dylib]" in inspect_as_macos(top)[1]["undefined-symbol"]
    link(tmp_path, "leaf", arch="arm64" if ARCH == "x86_64" else "x86_64")
    assert "passed over: it was built for" in inspect_as_macos(top)[1]["missing-dependency"]
    assert list(inspect_as_macos(leaf)[1]) == ["wrong-processor"]
