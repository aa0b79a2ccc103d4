import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pyrtmod import LoadError, load_module
from pyrtmod.dso import cache
from support import SUFFIX, child


def entry_for(path):
    return Path(cache.folder()) / (hashlib.sha256(path.read_bytes()).hexdigest() + SUFFIX)


def test_overwrite_in_place_and_reload(lib, built):
    path = lib("plugin")
    old = load_module(path, reloadable=True)
    old.declare("int undescribed(void)")
    shutil.copyfile(built("plugin_v2"), path)
    new = old.reload()
    assert [(m["version"](), m["undescribed"]()) for m in (old, new)] == [(1, 100), (2, 200)]
    assert new.library.path == str(path)
    whole = path.read_bytes()
    unfinished = whole[:1000] + bytes(len(whole) - 1000)
    for content in (b"", whole[:2000], unfinished, b"text"):
        path.write_bytes(content)
        with pytest.raises(LoadError) as caught:
            new.reload()
        assert caught.value.path == str(path) and new["version"]() == 2
        assert caught.value.problems[0].kind in ("not-a-library", "truncated", "corrupt")


def test_reload_needs_reloadable(lib):
    with pytest.raises(ValueError, match="reloadable=True"):
        load_module(lib("plugin")).reload()


def test_dependencies_beside_the_original_resolve(lib):
    top, *_ = lib("top"), lib("mid"), lib("leaf")
    with load_module(top, reloadable=True) as first:
        assert first.reload().declare("int top(void)")() == 3


@pytest.mark.unloads
def test_a_damaged_entry_is_replaced(lib, built):
    path = lib("plugin")
    load_module(path, reloadable=True).close()
    assert entry_for(path).parent.name == "v1"
    shutil.copyfile(built("plugin_v2"), entry_for(path))
    assert load_module(path, reloadable=True)["version"]() == 1


def test_the_cache_is_bounded(lib, monkeypatch):
    path = lib("plugin")
    monkeypatch.setattr(cache, "MAX_BYTES", 3 * path.stat().st_size + 100)
    for _ in range(6):
        path.write_bytes(path.read_bytes() + b"x")
        load_module(path, reloadable=True).close()
    assert len(cache.entries()) == 3 and entry_for(path).exists()
    assert cache.clear() == 3 and os.listdir(cache.folder()) == []


def test_processes_share_the_cache_while_it_is_cleared(lib):
    code = """
        from pyrtmod.dso import cache
        versions = set()
        for round in range(30):
            versions.add(pyrtmod.load_module(path, reloadable=True)["version"]())
            if round % 10 == 0:
                cache.clear()
        print(versions)
    """
    path = lib("plugin")
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(lambda _: child(code, path=path), range(4))) == ["{1}"] * 4


@pytest.mark.linux
def test_the_cache_is_private(lib):
    path = lib("plugin")
    load_module(path, reloadable=True)
    assert [p.stat().st_mode & 0o077 for p in (entry_for(path), entry_for(path).parent)] == [0, 0]
    entry_for(path).parent.chmod(0o777)
    with pytest.raises(LoadError, match="not private"):
        load_module(path, reloadable=True)


def test_an_unwritable_cache(lib, monkeypatch):
    path = lib("plugin")
    monkeypatch.setenv("PYRTMOD_CACHE_DIR", str(path / "below-a-file"))
    with pytest.raises(LoadError, match=r"(?s)cannot write to the cache.*PYRTMOD_CACHE_DIR"):
        load_module(path, reloadable=True)


@pytest.mark.linux
def test_a_write_that_fails_halfway_leaves_nothing(lib):
    code = """
        import pytest, resource
        from pyrtmod.dso import cache
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        with pytest.raises(pyrtmod.LoadError, match="free some space"):
            pyrtmod.load_module(path, reloadable=True)
        print(os.listdir(cache.folder()))
    """
    assert child(code, path=lib("plugin")) == "[]"
