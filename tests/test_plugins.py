import os
import warnings

import pytest

import pyrtmod
from support import FIXTURES, SUFFIX, child, is_mapped, run


def native():
    return {p.name: p for p in pyrtmod.discover_plugins() if os.path.isabs(p.origin)}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    entries = ["", str(tmp_path / "absent"), str(tmp_path / "p"), str(tmp_path / "p"), ""]
    monkeypatch.setenv("PYRTMOD_PLUGIN_PATH", os.pathsep.join(entries))
    return tmp_path / "p"


def test_discovery_runs_nothing_and_loading_registers(folder, lib, tmp_path, monkeypatch):
    path = lib("plugin", f"p/libdemo{SUFFIX}")
    lib("plugin", f"cwd/stray{SUFFIX}")
    (folder / "README.txt").touch()
    monkeypatch.chdir(tmp_path / "cwd")
    assert list(native()) == ["demo"] and not is_mapped(path)
    pyrtmod.register_func("demo.version", lambda: "mine")
    module = native()["demo"].load()
    assert native()["demo"].load() is module
    assert pyrtmod.get_global_func("demo.twice")(4) == 8
    assert pyrtmod.get_global_func("demo.version")() == "mine"
    assert pyrtmod.get_global_func("demo.undescribed", allow_missing=True) is None
    module.close()
    native()["demo"].load()
    assert pyrtmod.get_global_func("demo.twice")(5) == 10


def test_a_broken_plugin_registers_nothing_and_stops_no_other(folder, lib):
    lib("plugin_broken", f"p/a{SUFFIX}")
    (folder / f"b{SUFFIX}").write_text("<html></html>")
    lib("ffi_slots", f"p/c{SUFFIX}")
    with pytest.warns(RuntimeWarning) as caught:
        loaded = pyrtmod.load_plugins()
    assert ["not_exported" in str(caught[0].message), "HTML" in str(caught[1].message)] == [True] * 2
    assert loaded[-1].name == "c" and pyrtmod.get_global_func("c.add")(1, 2) == 3
    assert not [name for name in pyrtmod.list_global_func_names() if name.startswith("a.")]


@pytest.mark.linux
def test_precedence(folder, lib):
    places = ["site-data/pyrtmod/plugins", "user-data/pyrtmod", "user-data/pyrtmod/plugins", "p"]
    for place in places:
        path = lib("plugin", f"{place}/demo.so")
        assert native()["demo"].origin == str(path)


@pytest.mark.linux
@pytest.mark.parametrize("opened", [".", "demo.so"])
def test_world_writable_is_skipped(folder, lib, opened):
    lib("plugin", "p/demo.so")
    (folder / opened).chmod(0o777)
    with pytest.warns(RuntimeWarning, match="world-writable"):
        assert native() == {}


@pytest.mark.parametrize("metadata", [None, b"Name: \xff"], ids=["absent", "no text"])
def test_unreadable_metadata_stops_nothing(tmp_path, monkeypatch, metadata):
    for name, content in (("bad", b"\xff\xfe["), ("good", b"[pyrtmod.functions]\ngood.sqrt = math:sqrt")):
        (tmp_path / f"{name}-1.dist-info").mkdir()
        (tmp_path / f"{name}-1.dist-info" / "entry_points.txt").write_bytes(content)
        if metadata:
            (tmp_path / f"{name}-1.dist-info" / "METADATA").write_bytes(metadata)
    monkeypatch.syspath_prepend(tmp_path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert pyrtmod.get_global_func("good.sqrt")(9) == 3
    assert "unreadable entry points" in str(caught[0].message)


@pytest.mark.toolchain
def test_a_distribution_installed_by_pip(tmp_path):
    done = run("-m", "pip", "install", "--target", tmp_path / "site", FIXTURES / "distribution")
    assert done.returncode == 0, done.stderr
    (tmp_path / "three.words").write_text("one two three")
    code = """
        import pytest
        sys.path.append(site)
        imported = lambda: [name for name in sys.modules if name.startswith("pyrtmod_demo_plugin.")]
        assert {"demo.greet", "demo.broken"} <= {p.name for p in pyrtmod.discover_plugins()}
        assert imported() == []
        assert pyrtmod.get_global_func("demo.greet")("you") == "hello, you"
        assert imported() == ["pyrtmod_demo_plugin.greeting"]
        with pytest.raises(pyrtmod.LoadError, match="lacks its own dependency"):
            pyrtmod.get_global_func("demo.broken")
        pyrtmod.register_func("demo.greet", len, override=True)
        with pytest.warns(RuntimeWarning, match="demo.broken"):
            pyrtmod.load_plugins()
        assert pyrtmod.get_global_func("demo.greet") is len
        print(pyrtmod.load_module(words)["count"]())
    """
    assert child(code, site=tmp_path / "site", words=tmp_path / "three.words") == "3"


def test_a_shadowed_distribution_offers_nothing(tmp_path, monkeypatch):
    for version, name, points in [(1, "my_kit", "kit.old = os:getpid"), (2, "My.Kit", "")]:
        info = tmp_path / f"site{version}" / f"my_kit-{version}.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(f"[pyrtmod.functions]\n{points}\n")
        monkeypatch.syspath_prepend(info.parent)
        names = [plugin.name for plugin in pyrtmod.discover_plugins()]
        assert ("kit.old" in names) == (version == 1)
