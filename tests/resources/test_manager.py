import ctypes
import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyrtmod
from pyrtmod import NotFoundError, ResourceManager

get_serialized = pyrtmod.get_global_func("runtime.resource.get_serialized")


@pytest.fixture
def resources():
    yield pyrtmod.default_resources()
    pyrtmod.default_resources().cleanup("test")


def test_closed_when_the_last_user_leaves():
    manager, file = ResourceManager(), io.BytesIO()
    manager.create("c", "file", file)
    with manager.lookup("c", "file") as outer:
        with manager.lookup("c", "file"):
            manager.delete("c", "file")
        assert outer is file and not file.closed
        manager.create("c", "file", successor := io.BytesIO())
    assert file.closed and not successor.closed
    manager.cleanup("c")
    manager.cleanup("c")
    assert successor.closed


def test_each_mistake_has_its_own_error(resources):
    resources.create("test", "plain", object())
    with pytest.raises(ValueError, match="already exists"):
        resources.create("test", "plain", object())
    with pytest.raises(NotFoundError, match="did you mean 'plain'"):
        resources.lookup("test", "plian")
    with pytest.raises(NotFoundError, match="no container"):
        get_serialized("other", "plain")
    with pytest.raises(TypeError, match="no serialize"):
        get_serialized("test", "plain")


def test_threads_never_see_a_closed_resource():
    manager, files = ResourceManager(), []

    def churn(_):
        try:
            manager.create("c", "f", file := io.BytesIO())
            files.append(file)
        except ValueError:
            pass
        try:
            with manager.lookup("c", "f") as seen:
                manager.cleanup("c")
                return seen.closed
        except NotFoundError:
            return False

    with ThreadPoolExecutor(8) as threads:
        assert not any(threads.map(churn, range(2000)))
    assert files and all(file.closed for file in files)


class Database:
    """SQLite's own API, declared the same way in this process and in a worker."""

    def __init__(self, sqlite, saved=b""):
        self.declare = lambda text, **options: sqlite.declare(text, types={"i64": "long long"}, **options)
        self.db = ctypes.c_void_p()
        assert self.declare("int sqlite3_open(const char *, void **)")(":memory:", self.db) == 0
        if saved:
            memory = self.declare("void *sqlite3_malloc64(i64)", release="sqlite3_free")(len(saved))
            memory.write(saved)
            restore = self.declare("int sqlite3_deserialize(void *, const char *, void *, i64, i64, unsigned)")
            assert restore(self.db, "main", memory, len(saved), len(saved), 3) == 0
            memory.detach()  # SQLite frees it

    def execute(self, sql):
        run = self.declare("int sqlite3_exec(void *, const char *, void *, void *, void *)")
        assert run(self.db, sql, None, None, None) == 0
        return self.declare("int sqlite3_changes(void *)")(self.db)

    def serialize(self):
        save = self.declare("void *sqlite3_serialize(void *, const char *, i64 *, unsigned)", release="sqlite3_free")
        size = ctypes.c_longlong()
        with save(self.db, "main", size, 0) as memory:
            return memory.read(size.value)


@pytest.mark.linux
def test_a_database_survives_a_reload_and_a_worker_crash(resources, lib, built):
    path = lib("notes")
    plugin = pyrtmod.load_module(path, reloadable=True)
    resources.create("test", "db", database := Database(pyrtmod.load_module("sqlite3")))
    plugin["notes_add"](database.db, "first")
    shutil.copyfile(built("notes_v2"), path)
    plugin = plugin.reload()
    plugin["notes_add"](database.db, "second")
    assert (plugin["notes_version"](), plugin["notes_count"](database.db)) == (2, 2)

    sqlite = pyrtmod.load_module("sqlite3", isolated=True)
    remote = Database(sqlite, get_serialized("test", "db"))
    remote.execute("INSERT INTO notes VALUES('third')")
    resources.create("test", "remote", remote)
    saved = get_serialized("test", "remote")
    with pytest.raises(pyrtmod.WorkerCrashedError):
        sqlite.declare("int sqlite3_changes(void *)")(None)
    with pytest.raises(pyrtmod.ClosedError):
        remote.execute("SELECT 1")
    assert Database(sqlite, saved).execute("UPDATE notes SET text = upper(text)") == 3
