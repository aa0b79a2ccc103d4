import ctypes
import inspect
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Listener
from pathlib import Path

import numpy as np
import pytest

import pyrtmod
from pyrtmod import ClosedError, WorkerCrashedError, load_module
from support import ROOT, SUFFIX, WINDOWS, is_mapped, run, script


@pytest.fixture
def remote(lib):
    with load_module(lib("basics"), isolated=True) as module:
        yield module


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):  # it can end between the open and the read
        return False


def test_calls_behave_as_in_process(remote, tmp_path):
    class Point(ctypes.Structure):
        _fields_ = (("x", ctypes.c_int), ("y", ctypes.c_double))

    assert remote.declare("int process_id(void)")() != os.getpid()
    assert "add" in remote and not is_mapped(tmp_path / f"libbasics{SUFFIX}")
    add = remote.declare("int add(int, int)")
    assert add(1, np.int8(2)) == 3
    with pytest.raises(OverflowError, match="argument 2"):
        add(1, 1 << 40)
    with pytest.raises(pyrtmod.NotFoundError, match="did you mean"):
        remote.declare("int addd(int)")
    assert remote.declare("const char *echo_text(const char *)")("né") == "né".encode()
    assert remote.declare("size_t length(const char *)")(b"ab") == 2
    point = remote.declare("P midpoint(P, P)", types={"P": Point})(Point(0, 1), Point(4, 2))
    remote.declare("void shift(P *)", types={"P": Point})(point)
    assert (point.x, point.y) == (3, 1.5)
    fill = remote.declare("void fill(double *, long, double)")
    for size in (0, 3, 1 << 18):
        fill(values := np.zeros(size), size, 2.0)
        assert values.sum() == 2 * size
    with pytest.raises(ValueError, match="not contiguous"):
        fill(values[::2], 1, 0.0)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(add, range(50), range(50))) == list(range(0, 100, 2))


def test_kernels_behave_as_in_process(lib):
    with load_module(lib("ffi_slots"), isolated=True) as kernels:
        values = np.arange(8, dtype="float32")
        kernels["vadd"](values[:4], values[:4], values[::-2])
        assert values.tolist() == [0, 6, 2, 4, 4, 2, 6, 0] and kernels(1, 2) == 3
        assert kernels["same"](values, values) and np.array_equal(kernels["echo"](values), values)
        with pytest.raises(IndexError, match="text"):
            kernels["fail"]("IndexError", "text")
        with pytest.raises(ValueError, match="read-only"):
            kernels["copy"](values, np.frombuffer(bytes(32), "float32"))
        pyrtmod.register_func("test.callback", len)
        with pytest.raises(pyrtmod.NotFoundError, match="do not reach an isolated module"):
            kernels["forward"]()


@pytest.mark.linux
@pytest.mark.peers
def test_a_model_shows_its_inputs_and_its_profile(compiled):
    x = np.ones((5, 8), "float32")
    with load_module(compiled / "mlp.so", isolated=True) as remote, load_module(compiled / "mlp.so") as local:
        assert str(inspect.signature(remote["main"])) == str(inspect.signature(local["main"]))
        there, here = ({row.name: row.calls for row in model["main"].profile(x=x)} for model in (remote, local))
    assert there == here != {}


def test_what_cannot_cross_is_refused(remote):
    class Named(ctypes.Structure):
        _fields_ = (("name", ctypes.c_char_p),)

    echo = remote.declare("void *echo_pointer(void *)")
    for call, message in (
        (lambda: remote.declare("int apply(int (*)(int), int)")(abs, 1), "callback cannot cross"),
        (lambda: echo(4096), "raw address"),
        (lambda: echo(Named()), "holds pointers"),
        (lambda: remote.declare("N echo_text(void)", types={"N": Named}), "holds pointers"),
        (lambda: echo(ctypes.pointer(ctypes.c_int())), "raw address"),
        (lambda: echo((ctypes.c_char_p * 1)(b"text")), "holds pointers"),
        (lambda: echo(pyrtmod.Handle(1, type("Owner", (), {"release": id})())), "does not belong"),
        (lambda: remote.get_symbol("add"), "raw addresses"),
    ):
        with pytest.raises(TypeError, match=message):
            call()


def test_a_crash_is_an_exception_and_the_next_call_works(remote):
    add, phrase = remote.declare("int add(int, int)"), "0xc0000005" if WINDOWS else "SIGSEGV"
    with pytest.raises(WorkerCrashedError, match=phrase) as caught:
        remote.declare("void crash(void)")()
    assert (caught.value.function, caught.value.signal, add(1, 2)) == ("crash", getattr(signal, phrase, None), 3)


@pytest.mark.parametrize(
    ("prototype", "arguments", "phrase"),
    [("void abort(void)", (), "status 3" if WINDOWS else "SIGABRT"), ("void _exit(int)", (0,), "status 0")],
)
def test_so_is_an_end_that_was_asked_for(prototype, arguments, phrase):
    with load_module("msvcrt" if WINDOWS else "c", isolated=True) as libc:
        with pytest.raises(WorkerCrashedError, match=phrase) as caught:
            libc.declare(prototype)(*arguments)
        assert (caught.value.signal, libc.declare("int abs(int)")(-1)) == (getattr(signal, phrase, None), 1)


def test_a_crash_leaves_arrays_unchanged(remote):
    values = np.ones(4)
    with pytest.raises(WorkerCrashedError):
        remote.declare("void fill_and_crash(double *, long)")(values, 4)
    assert values.sum() == 4


def test_a_hang_times_out(lib):
    with load_module(lib("basics"), isolated=True, timeout=3) as module:
        with pytest.raises(TimeoutError, match="hang"):
            module.declare("void hang(void)")()
        assert module.declare("int add(int, int)")(1, 2) == 3


def test_load_errors_cross(tmp_path):
    with pytest.raises(pyrtmod.LoadError, match="no such file") as caught:
        load_module(tmp_path / f"absent{SUFFIX}", isolated=True)
    assert caught.value.problems[0].kind == "not-found"


@pytest.mark.linux
def test_a_crashing_constructor(cc):
    path = cc("__attribute__((constructor)) void f(void) { *(volatile int *)0 = 1; }")
    with pytest.raises(WorkerCrashedError, match="SIGSEGV during loading"):
        load_module(path, isolated=True)


@pytest.mark.glibc
def test_an_unresolved_function(lib):
    with pytest.warns(pyrtmod.UnresolvedSymbolWarning):
        needy = load_module(lib("needy"), isolated=True)
    with pytest.raises(pyrtmod.NotFoundError, match="host_"):
        needy.declare("int use_host(int, int)")(1, 2)


def test_handles_live_and_die_with_their_worker(remote, monkeypatch):
    new = remote.declare("int *box_new(int)", release="box_free")
    get, alive = remote.declare("int box_get(int *)"), remote.declare("int boxes_alive(void)")
    boxes = [new(number) for number in range(5)]
    assert (get(boxes[3]), alive(), new(-1)) == (3, 5, None)
    written, write = [], os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda *arguments: written.append(1) or write(*arguments))
        pyrtmod.release_all(boxes[1:])
    assert (written, alive()) == ([1], 1)
    with pytest.raises(WorkerCrashedError):
        remote.declare("void crash(void)")()
    with pytest.raises(ClosedError, match="worker process is gone"):
        get(boxes[0])
    assert boxes[0].closed and alive() == 0


def test_a_fresh_worker_runs_the_same_build(lib):
    path = lib("basics")
    with load_module(path, isolated=True, reloadable=True) as module:
        add = module.declare("int add(int, int)")
        path.write_bytes(b"half-written")
        with pytest.raises(WorkerCrashedError):
            module.declare("void crash(void)")()
        assert add(1, 2) == 3
    with pytest.raises(ClosedError):
        add(1, 2)


def test_main_is_not_imported_again(lib, tmp_path):
    code = 'print("main"); print(pyrtmod.load_module(path, isolated=True)["twice"](4))'
    (tmp_path / "main.py").write_text(script(code, path=lib("plugin")))
    done = run(tmp_path / "main.py")
    assert (done.stdout.split(), done.stderr) == (["main", "8"], "")


@pytest.mark.linux
def test_dropping_the_module_ends_the_worker(lib):
    worker = load_module(lib("basics"), isolated=True).declare("int process_id(void)")()
    assert not is_running(worker)


@pytest.mark.linux
def test_a_stuck_worker_dies_with_a_killed_parent(cc):
    path = cc(
        "#include <stdio.h>\n#include <unistd.h>\n__attribute__((constructor)) void f(void) "
        '{ printf("%d\\n", getpid()); fflush(stdout); sleep(100); }'
    )
    code = script("pyrtmod.load_module(path, isolated=True)", path=path)
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, cwd=ROOT) as parent:
        worker = int(parent.stdout.readline())
        shared = [os.readlink(link) for link in Path(f"/proc/{worker}/fd").iterdir()]
        parent.kill()
        parent.communicate(timeout=30)  # the pipe ends only with the worker, which also has it
    assert [name for name in shared if name.endswith("(deleted)")]  # nothing is left to unlink


@pytest.mark.windows
def test_what_the_library_started_ends_with_the_worker_on_windows(tmp_path):
    import _winapi

    helper = tmp_path / "helper.py"
    with Listener() as listener, load_module("kernel32", isolated=True) as kernel:
        code = f"pipe = Client({listener.address!r}); pipe.send(os.getpid()); pipe.recv()"
        helper.write_text(f"import os; from multiprocessing.connection import Client; {code}")
        start = kernel.declare("unsigned WinExec(const char *, unsigned)")
        assert start(subprocess.list2cmdline([sys.executable, helper]), 0) > 31
        pipe = listener.accept()
        process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pipe.recv())
    assert _winapi.WaitForSingleObject(process, 30_000) == _winapi.WAIT_OBJECT_0
    _winapi.CloseHandle(process)
    pipe.close()
