"""`inspect --package`, with Python's own import as the oracle."""

import json
import sysconfig

import pytest

from support import ROOT, need, run

pytestmark = [pytest.mark.linux, pytest.mark.toolchain]
EXTENSION = sysconfig.get_config_var("EXT_SUFFIX")
# Enough of an extension to be loaded: the import then complains only that it has no PyInit.
USES_PYTHON = "void *PyLong_FromLong(long); void *one(void) { return PyLong_FromLong(1); }"
CALLS_HELPER = "int helper(void); int run(void) { return helper(); }"
HELPER = "int helper(void) { return 1; }"


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site-packages"
    (folder / "demo").mkdir(parents=True)
    (folder / "demo" / "__init__.py").write_text("raise SystemExit('it was imported')")
    return folder


def install(site, name, *files, requires=None):
    info = site / f"{name.replace('-', '_')}-1.0.dist-info"
    info.mkdir()
    requirement = f"Requires-Dist: {requires}\n" if requires else ""
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n{requirement}")
    (info / "RECORD").write_text("".join(f"{file.relative_to(site)},,\n" for file in files))


def python(site, *arguments):
    return run(*arguments, env={"PYTHONPATH": f"{ROOT}:{site}"})


def inspect(site, name, *options):
    return python(site, "-m", "pyrtmod", "inspect", "--package", name, *options)


def kinds(site, name, *options):
    done = inspect(site, name, "--json", *options)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["loadable"] else 1) and not done.stderr
    return {
        file["path"].rpartition("/")[2]: [problem["kind"] for problem in file["problems"]] for file in report["files"]
    }


def linking(library):
    return "-Wl,--no-as-needed", f"-L{library.parent}", f"-l:{library.name}"


def test_a_missing_system_library(cc, site):
    absent = cc(HELPER, name="elsewhere/libGLdemo.so.1")
    cc(CALLS_HELPER, *linking(absent), name=f"site-packages/demo/core{EXTENSION}")
    cc(USES_PYTHON, name=f"site-packages/demo/sub/fine{EXTENSION}")
    assert "ImportError: " in (error := python(site / "demo", "-c", "import core").stderr)
    assert "libGLdemo.so.1" in error
    done = inspect(site, "demo")
    assert done.returncode == 1 and done.stdout.startswith("demo: 2 native files\n")
    assert "its dependency libGLdemo.so.1 was not found" in done.stdout
    assert done.stdout.endswith("1 file would not load\n") and "fine" not in done.stdout
    assert kinds(site, "demo.sub") == kinds(site, "demo.sub.fine") == {f"fine{EXTENSION}": []}
    assert inspect(site, "demo", "-L", absent.parent).returncode == 0


def test_by_either_name_with_siblings_that_are_loaded_first(cc, site):
    helper = cc(HELPER, "-Wl,-soname,libhelper.so.1", name="site-packages/demo.libs/libhelper.so.1")
    linked = cc(CALLS_HELPER, *linking(helper), name="site-packages/demo/linked.so")
    unlinked = cc(CALLS_HELPER, name="site-packages/demo/unlinked.so")
    install(site, "the-demo", site / "demo" / "__init__.py", helper, linked, unlinked)
    expected = {"libhelper.so.1": [], "linked.so": [], "unlinked.so": []}
    assert kinds(site, "demo") == kinds(site, "The_Demo") == expected


@pytest.mark.parametrize("requires", ["other (>=1)", "other; extra == 'more'", None])
def test_another_distribution_counts_only_if_it_is_required(cc, site, requires):
    helper = cc(HELPER, name="site-packages/other/lib/libhelper.so")
    install(site, "other", helper)
    core = cc(CALLS_HELPER, *linking(helper), name="site-packages/demo/core.so")
    install(site, "demo", core, requires=requires)
    done = inspect(site, "demo")
    is_required = requires == "other (>=1)"
    assert (done.returncode == 0) == is_required
    assert is_required or f"a copy lies at {helper}" in done.stdout


def test_damage_and_undefined_functions(cc, site):
    core = cc(CALLS_HELPER, name="site-packages/demo/core.so")
    assert "undefined symbol" in python(site / "demo", "-c", "import core").stderr.replace(
        "symbol not found", "undefined symbol"
    )
    (site / "demo" / "cut.so").write_bytes(core.read_bytes()[:2000])
    assert kinds(site, "demo") == {"core.so": ["undefined-symbol"], "cut.so": ["truncated"]}


def test_files_for_another_python_matter_only_if_there_are_no_others(cc, site):
    cc(CALLS_HELPER, name="site-packages/demo/core.cpython-36m-x86_64-linux-gnu.so")
    assert "problem [wrong-python]" in inspect(site, "demo").stdout
    cc(USES_PYTHON, name=f"site-packages/demo/core{EXTENSION}")
    done = inspect(site, "demo")
    assert done.returncode == 0 and "skipped [wrong-python]" in done.stdout


def test_no_native_file_and_no_such_package(site):
    assert inspect(site, "demo").stdout == "demo: 0 native files\nno problem was found\n"
    for name in ("pytets", "demo.absent", "../demo"):
        done = inspect(site, name)
        assert done.returncode == 1 and f"no package {name!r} is installed" in done.stderr


@pytest.mark.peers
@pytest.mark.parametrize("name", ["numpy", "scipy", "torch"])
def test_no_false_problem_in_real_packages(site, name):
    folder = need(name)
    found = kinds(site, name)
    assert {path.name for path in folder.rglob("*.so")} <= found.keys()
    assert found and not any(found.values())
