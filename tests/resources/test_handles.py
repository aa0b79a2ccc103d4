import copy
import ctypes
import gc
import gzip

import pytest

import pyrtmod
from pyrtmod import ClosedError, Handle, release_all
from support import is_mapped


class Owner(list):
    release = list.append


def test_released_exactly_once():
    owner = Owner()
    closed = Handle(1, owner)
    closed.close()
    closed.close()
    with Handle(2, owner) as handle:
        assert handle.value == 2
    Handle(3, owner)
    assert Handle(4, owner).detach() == 4
    gc.collect()
    assert owner == [[1], [2], [3]]
    for use in (closed.detach, lambda: closed.value, closed.__enter__):
        with pytest.raises(ClosedError):
            use()
    with pytest.raises(TypeError):
        copy.copy(handle)


def test_one_call_per_owner_and_failures_are_logged(caplog):
    class Failing:
        def release(self, values):
            raise OSError("stuck")

    one, two = Owner(), Owner()
    handles = [Handle(0, Failing()), Handle(1, one), Handle(2, two), Handle(3, one)]
    release_all(handles + handles)
    assert (one, two) == ([[1, 3]], [[2]])
    assert [(r.levelname, "stuck" in r.getMessage()) for r in caplog.records] == [("WARNING", True)]


@pytest.mark.unloads
def test_declared_handles(lib):
    path = lib("basics")
    module = pyrtmod.load_module(path)
    new = module.declare("int *box_new(int)", release="box_free")
    get, alive = module.declare("int box_get(const int *)"), module.declare("int boxes_alive(void)")
    assert new(-1) is None
    first, second, third = new(1), new(2), new(3)
    first.write(ctypes.c_int(9))
    assert (get(first), first.read(4), alive()) == (9, bytes(ctypes.c_int(9)), 3)
    first.close()
    module.declare("void box_free(int *)")(second)
    assert second.closed
    del second
    assert alive() == 1
    try:
        get(first)
    except ClosedError as error:
        message = str(error)
    assert "box_get() argument 1" in message
    module.close()
    assert is_mapped(path)
    third.close()
    assert not is_mapped(path)


def test_bad_release(basics):
    with pytest.raises(pyrtmod.NotFoundError, match="box_fre"):
        basics.declare("int *box_new(int)", release="box_fre")
    with pytest.raises(pyrtmod.NotFoundError, match="variable"):
        basics.declare("int *box_new(int)", release="a_variable")
    with pytest.raises(TypeError, match="pointer result"):
        basics.declare("int add(int, int)", release="box_free")


@pytest.mark.parametrize("is_first_call", [True, False])
def test_release_waits_for_a_call_in_progress(basics, is_first_call):
    box, alive = basics.declare("int *box_new(int)", release="box_free")(5), basics.declare("int boxes_alive(void)")
    get_after, store = basics.declare("int box_get_after_firing(int *)"), basics.declare("void store(int (*)(int))")
    if not is_first_call:
        store(abs)
        get_after(box)
    store(lambda _: box.close() or alive())
    assert (get_after(box), alive()) == (5 + 1, 0)
    with pytest.raises(pyrtmod.ClosedError, match="argument 1"):
        get_after(box)


@pytest.mark.linux
def test_gzopen(tmp_path):
    zlib = pyrtmod.load_module("z")
    gzopen = zlib.declare("void *gzopen(const char *, const char *)", release="gzclose")
    with gzopen(str(tmp_path / "a.gz"), "wb") as file:
        zlib.declare("int gzputs(void *, const char *)")(file, "hello")
    assert gzip.decompress((tmp_path / "a.gz").read_bytes()) == b"hello"
    assert gzopen(str(tmp_path / "absent.gz"), "rb") is None
