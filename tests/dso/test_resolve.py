"""Dependencies that lie where the system loader does not look. Each load is in a fresh process."""

import textwrap

import pytest

from pyrtmod import DSOLibrary, LoadError, find_library, load_module
from support import SUFFIX, child

linux = pytest.mark.linux
LINK = "-Wl,--no-as-needed"
TOOLS = """
import ctypes, pickle, warnings
from pyrtmod import DSOLibrary, LoadError, find_library, inspect_library, load_module
def is_mapped(path):  # importing support would import pytest, in each of many processes
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.GetModuleHandleW(path))
    with open("/proc/self/maps") as maps:
        return path in maps.read()
def call(library, name="top"):
    if isinstance(library, DSOLibrary):
        return ctypes.CFUNCTYPE(ctypes.c_int)(library.get_symbol(name))()
    return library.declare(f"int {name}(void)")()
def refusal(load, *arguments, **options):
    try:
        return f"loaded {load(*arguments, **options)}"
    except LoadError as error:
        return f"{error.problems[0].kind} {error}"
"""
both_ways = pytest.mark.parametrize("load", ["DSOLibrary", "load_module"])


def fresh(code, load="load_module", **values):
    return child(f"{TOOLS}load = {load}\n{textwrap.dedent(code)}", **values)


@pytest.fixture
def scattered(lib, tmp_path):
    """top needs mid, which needs leaf. Each is in its own folder, and none has a SONAME."""
    top, mid, leaf = (lib(name, f"{name}/lib{name}{SUFFIX}") for name in ("top", "mid", "leaf"))
    return {"top": top, "mid": mid, "leaf": leaf, "folders": [str(mid.parent), str(leaf.parent)]}


def install(site, distribution, *files):
    """Files that lie under `site` become those of a distribution."""
    record = site / f"{distribution}-1.0.dist-info" / "RECORD"
    record.parent.mkdir(parents=True)
    record.write_text("".join(f'"{file.relative_to(site).as_posix()}",,\n' for file in files))


@both_ways
def test_search_serves_the_whole_tree(scattered, load):
    code = """
        assert "missing-dependency" in refusal(load, top)
        assert "libleaf" in refusal(load, top, search=folders[0])
        library = load("top", search=[*folders, os.path.dirname(top)])
        print(call(library), is_mapped(leaf))
        library.close()
        gc.collect()
        print(is_mapped(leaf) == is_mapped(top))
    """
    assert fresh(code, load, **scattered).split() == ["3", "True", "True"]


@pytest.mark.parametrize("option", ["defer", "isolated", "reloadable", "portable"])
def test_search_holds_after_chdir(scattered, tmp_path, option):
    code = """
        os.chdir(home)
        module = load(top, search=["mid", b"leaf"], **{option: True})
        os.chdir("top")
        results = [call(module)]
        if option != "defer":
            results.append(call(module.reload()))
        with open(stored, "wb") as file:
            pickle.dump(module.declare("int top(void)"), file)
        print(set(results))
    """
    stored = tmp_path / "pickle"
    assert fresh(code, home=tmp_path, option=option, stored=stored, **scattered) == "{3}"
    code = "with open(stored, 'rb') as file: print(pickle.load(file)())"
    assert fresh(code, stored=stored) == "3"


@both_ways
@pytest.mark.parametrize("place", ["variable", "environment", "distribution"])
def test_fallback_places(lib, tmp_path, load, place):
    top, site = lib("top"), tmp_path / "site"
    folder = {
        "variable": "variable",
        "environment": "env/DLLs" if SUFFIX == ".dll" else "env/lib",
        "distribution": "site/some, vendor/lib",
    }[place]
    mid, leaf = lib("mid", f"{folder}/libmid{SUFFIX}"), lib("leaf", f"site/a.libs/libleaf{SUFFIX}")
    install(site, "a", leaf, *([mid] if place == "distribution" else []))
    code = """
        sys.path.append(site)
        sys.prefix = prefix
        named = {d.path for d in inspect_library(top).dependencies}
        library = load(top)
        print({mid, leaf} <= named, call(library), is_mapped(mid), is_mapped(leaf))
    """
    env = {"PYRTMOD_LIBRARY_PATH": tmp_path / "variable"}
    values = {"site": site, "prefix": tmp_path / "env", "top": top, "mid": mid, "leaf": leaf}
    assert fresh(code, load, env=env, **values) == "True 3 True True"


@linux
@both_ways
def test_a_library_path_that_was_set_too_late(scattered, load):
    code = "os.environ['LD_LIBRARY_PATH'] = ':'.join(folders); print(call(load(top)))"
    assert fresh(code, load, **scattered) == "3"


@both_ways
def test_what_the_system_finds_comes_before_the_fallback_and_after_search(lib, tmp_path, load):
    top, _, near, far = lib("top"), lib("mid"), lib("leaf"), lib("leaf", f"far/libleaf{SUFFIX}")
    code = """
        opened = []
        sys.addaudithook(lambda event, details: event == "open" and opened.append(details[0]))
        library = load(top, search=search)
        print(is_mapped(near), is_mapped(far), "RECORD" in repr(opened))
    """
    values = {"top": top, "near": near, "far": far, "env": {"PYRTMOD_LIBRARY_PATH": far.parent}}
    assert fresh(code, load, search=None, **values) == "True False False"
    assert fresh(code, load, search=far.parent, **values) == "False True False"


@linux
def test_a_fallback_folder_supplies_only_what_is_missing(cc, tmp_path):
    """The folder of one dependency also holds a namesake of another, which the system finds."""
    for folder, number in (("own", 1), ("extra", 2)):
        cc(f"int kept(void) {{ return {number}; }}", name=f"{folder}/libkept.so")
    cc("int gap(void) { return 10; }", name="extra/libgap.so")
    source = "int kept(void), gap(void); int top(void) { return kept() + gap(); }"
    top = cc(source, f"-L{tmp_path}/extra", "-lgap", "-lkept", "-Wl,-rpath,$ORIGIN/own")
    env = {"PYRTMOD_LIBRARY_PATH": tmp_path / "extra"}
    assert fresh("print(call(load(top)), call(load(top, reloadable=True)))", top=top, env=env) == "11 11"


@linux
def test_search_goes_with_symbols_and_an_awkward_folder(cc, tmp_path):
    inner = cc("int host(void); int inner(void) { return host(); }", name="a:b ü/libinner.so")
    top = cc("int inner(void); int top(void) { return inner(); }", f"-L{inner.parent}", "-linner")
    code = """
        host = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 7)
        print(call(load(top, search=folder, symbols={"host": host}, lazy=False)))
    """
    assert fresh(code, top=top, folder=inner.parent) == "7"


@both_ways
def test_two_different_installed_files_are_an_error(lib, tmp_path, load):
    top, _, site = lib("top"), lib("mid"), tmp_path / "site"
    one, same = (lib("leaf", f"site/{name}/libleaf{SUFFIX}") for name in ("one", "same"))
    other = lib("plugin", f"site/other/libleaf{SUFFIX}")
    for file in (one, same):
        install(site, file.parent.name, file)
    (site / "broken-1.0.dist-info").mkdir()
    (site / "broken-1.0.dist-info" / "RECORD").write_bytes(b'\xff"libleaf\0.so\n\ngone/libleaf.so')
    start = "sys.path.append(site)\n"
    assert fresh(start + "print(call(load(top)), call(load('leaf'), 'leaf'))", load, top=top, site=site) == "3 1"
    install(site, "other", other)
    for name, kind in ((top, "ambiguous-dependency "), ("leaf", "ambiguous ")):
        message = fresh(start + "print(refusal(load, name))", load, name=name, site=site)
        assert message.startswith(kind), message
        assert all(f"search={[str(file.parent)]!r}" in message for file in (one, other)), message
    code = start + "print(call(load(top, search=[folder])), find_library('leaf'))"
    assert fresh(code, load, top=top, site=site, folder=one.parent) == "3 None"


@linux
def test_a_bare_name_finds_an_installed_version(lib, tmp_path, monkeypatch):
    files = [lib("plugin", f"site/v/lib/libvendor{end}") for end in (".so.9", ".so.12", "_x.so")]
    install(tmp_path / "site", "v", *files)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert load_module("vendor").library.path == find_library("vendor") == str(files[1])
    monkeypatch.chdir(tmp_path / "site")
    assert find_library("vendor") is None


@both_ways
def test_the_working_directory_is_named_but_not_used(lib, tmp_path, load):
    top, _, leaf = lib("top"), lib("mid"), lib("leaf", f"here/libleaf{SUFFIX}")
    code = """
        os.chdir(folder)
        message = refusal(load, top)
        print(f"pass search={[folder]!r}" in message or message, call(load(top, search=[folder])))
    """
    assert fresh(code, load, top=top, folder=leaf.parent) == "True 3"


@linux
def test_a_copy_beside_the_library_is_named_but_not_used(cc, tmp_path):
    cc("int a;", name="libaside.so")
    top = cc("int b;", LINK, f"-L{tmp_path}", "-laside")
    with pytest.raises(LoadError) as caught:
        load_module(top, search="/given")
    assert f"pass search={['/given', str(tmp_path)]!r}" in str(caught.value)


@both_ways
def test_a_truncated_supplied_dependency(scattered, load):
    scattered["leaf"].write_bytes(scattered["leaf"].read_bytes()[:3000])
    code = """
        print(refusal(load, top, search=folders).split()[0])
        os.environ["PYRTMOD_LIBRARY_PATH"] = os.pathsep.join(folders)
        print(refusal(load, top).split()[0])
    """
    assert fresh(code, load, **scattered).split() == ["truncated"] * 2


@pytest.mark.parametrize(
    ("search", "error"), [(3, TypeError), ([None], TypeError), ("", ValueError), ("\0", ValueError)]
)
def test_refused_folders(search, error):
    for function in (DSOLibrary, find_library, load_module):
        with pytest.raises(error, match=rf"{function.__name__}\(\): search"):
            function("z", search=search)


@pytest.mark.windows
def test_added_dll_directories(scattered):
    code = """
        for folder in folders:
            os.add_dll_directory(folder)
        found = {d.path for d in inspect_library(top).dependencies if d.found_by == "add_dll_directory"}
        print({mid, leaf} <= found or found, call(load(top)))
    """
    assert fresh(code, **scattered) == "True 3"


@linux
def test_a_late_library_path_is_advised_and_works(scattered):
    code = """
        assert "its folder to LD_LIBRARY_PATH, or" in refusal(load, top)
        os.environ["LD_LIBRARY_PATH"] = ":".join(folders)
        print(call(load(top)))
    """
    assert fresh(code, **scattered) == "3"


def test_a_mistaken_folder_is_pointed_out(scattered):
    output = fresh("print(refusal(load, top, search=mid))", **scattered)
    assert f"{scattered['mid']} (search=; there is no such folder)" in output
