"""The worker among other processes, signals, event loops and a daemon's descriptors."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pyrtmod import WorkerCrashedError, load_module
from support import FIXTURES, ROOT, build, child, need, run, script

pytestmark = pytest.mark.linux


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    output = tmp_path_factory.mktemp("processes") / "libprocesses.so"
    return build["compile_library"](FIXTURES / "c" / "processes.c", output)


@pytest.fixture
def remote(path):
    with load_module(path, isolated=True) as module:
        yield module


def exists(pid):
    return os.path.exists(f"/proc/{pid}")  # Path.exists raises for a process that is just ending


def resident(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_a_forked_child_does_not_answer(remote):
    fork, twice = remote.declare("int fork_and_return(void)"), remote.declare("int twice(int)")
    assert [(fork(), twice(n)) for n in range(5)] == [(1, 2 * n) for n in range(5)]


@pytest.mark.toolchain  # qemu cannot adopt orphans
@pytest.mark.parametrize("ending", ["close", "crash", "timeout"])
def test_what_the_library_started_ends_with_the_worker(path, ending):
    with load_module(path, isolated=True, timeout=3 if ending == "timeout" else None) as module:
        helpers = list(map(module.declare("int start_helper(int detached)"), (0, 1)))
        assert all(map(exists, helpers))
        if ending == "close":
            module.close()
        else:
            with pytest.raises(WorkerCrashedError if ending == "crash" else TimeoutError):
                module.declare("void crash(void)" if ending == "crash" else "void hang(void)")()
        assert not any(map(exists, helpers))


@pytest.mark.toolchain  # qemu cannot adopt orphans
def test_what_the_library_started_ends_with_a_killed_parent(path):
    code = """
        module = pyrtmod.load_module(path, isolated=True)
        print(*map(module.declare("int start_helper(int)"), (0, 1)), flush=True)
        module.declare("void hang(void)")()
    """
    command = [sys.executable, "-c", script(code, path=path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as parent:
        helpers = list(map(int, parent.stdout.readline().split()))
        assert len(helpers) == 2 and all(map(exists, helpers))
        parent.kill()
        parent.communicate(timeout=30)  # the pipe ends only with the last of the helpers, which also have it


@pytest.mark.parametrize("closed", [(0, 1, 2), (1,), (0, 2)], ids=str)
def test_a_daemon_with_closed_streams(path, closed):
    code = """
        result, null = os.dup(1), os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(null, stream)
        for stream in closed:
            os.close(stream)
        module = pyrtmod.load_module(path, isolated=True)
        mark, data = module.declare("void mark_last(char *, long)"), bytearray(3)
        mark(data, 3)
        taken = [stream for stream in closed if os.path.exists(f"/proc/self/fd/{stream}")]
        os.write(result, repr((module.declare("int chatter(void)")(), data[2], taken)).encode())
    """
    assert child(code, path=path, closed=closed) == "(10, 7, [])"


def test_the_worker_gets_the_environment_but_no_stray_descriptor(tmp_path):
    os.putenv("PYRTMOD_TEST_FROM_C", "yes")
    try:
        with open(tmp_path / "stray", "w") as stray:
            os.set_inheritable(stray.fileno(), True)
            libc = load_module("c", isolated=True)
    finally:
        os.unsetenv("PYRTMOD_TEST_FROM_C")
    with libc:
        assert libc.declare("const char *getenv(const char *)")("PYRTMOD_TEST_FROM_C") == b"yes"
        for name in ("getpid", "getppid"):
            links = Path(f"/proc/{libc.declare(f'int {name}(void)')()}/fd").iterdir()
            assert stray.name not in map(os.readlink, links)


def test_a_large_call_gives_its_memory_back(remote):
    mark, data = remote.declare("void mark_last(char *, long)"), np.ones(300 << 20, "uint8")
    before = resident("self")
    for _ in range(2):
        data[-1] = 1
        mark(data, data.size)
        assert data[-1] == 7 and resident("self") - before < 150 << 20


def test_declaring_again_and_again_leaves_the_worker_flat(tmp_path):
    """Counts what survives a collection: resident size also follows the collector's schedule."""

    class Pair(ctypes.Structure):
        _fields_ = (("x", ctypes.c_int), ("y", ctypes.c_int * 2))

    path = build["compile_library"](FIXTURES / "c" / "python_heap.c", tmp_path / "libheap.so")
    with load_module(path, isolated=True) as remote:
        live_blocks = remote.declare("long live_blocks(void)")

        def blocks_after(rounds):
            for _ in range(rounds):
                remote.declare("long live_blocks(void)")
                remote.declare("void live_blocks(P *, long)", types={"P": Pair})
            return live_blocks()

        before = blocks_after(550)  # 3.10 gives a function its caches on the 1024th run
        growth = blocks_after(400) - before
        assert before > 0 and growth < 200  # half a block a round


@pytest.mark.parametrize("error", ["OSError", "BrokenPipeError", "EOFError"])
def test_a_signal_handlers_error_is_not_a_crash(path, error):
    code = f"""
        import signal
        def handler(*_):
            raise {error}("mine")
        signal.signal(signal.SIGALRM, handler)
        module = pyrtmod.load_module(path, isolated=True)
        hang = module.declare("void hang(void)")
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            hang()
        except {error} as error:
            print(error, module.declare("int twice(int)")(2))
    """
    assert child(code, path=path) == "mine 4"


@pytest.mark.parametrize("handler", ["signal.SIG_IGN", "reap"])
def test_a_crash_is_named_whoever_reaps_children(path, handler):
    code = f"""
        import contextlib, signal
        def reap(*_):
            with contextlib.suppress(ChildProcessError):
                os.waitpid(-1, os.WNOHANG)
        signal.signal(signal.SIGCHLD, {handler})
        try:
            pyrtmod.load_module(path, isolated=True).declare("void crash(void)")()
        except pyrtmod.WorkerCrashedError as error:
            print(signal.Signals(error.signal).name)
    """
    assert child(code, path=path) == "SIGSEGV"


@pytest.mark.peers
@pytest.mark.parametrize("first", ["", "import pyrtmod.isolation.proxy"])
def test_under_gevent(path, first):
    need("gevent")
    code = f"""
        {first}
        from gevent import monkey
        monkey.patch_all()
        import gevent, subprocess
        subprocess.run(["true"])  # from now on the event loop reaps every child
        before = os.listdir("/proc/self/fd")
        module = pyrtmod.load_module(path, isolated=True)
        twice = module.declare("int twice(int)")
        jobs = [gevent.spawn(twice, number) for number in range(4)]
        print([job.get() for job in jobs])
        try:
            module.declare("void crash(void)")()
        except pyrtmod.WorkerCrashedError as error:
            print(error.signal, gevent.get_hub().threadpool.apply(twice, [4]))
        module.close()
        print(len(os.listdir("/proc/self/fd")) - len(before))
    """
    assert child(code, path=path).splitlines() == ["[0, 2, 4, 6]", "11 8", "0"]


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_ctrl_c_at_any_moment_leaks_nothing(path, ending):
    """Python runs a signal's handler on entering a function and after a call of a C function."""
    code = """
        import itertools
        sys.unraisablehook = lambda _: None  # a finalizer was interrupted
        def life():
            module = pyrtmod.load_module(path, isolated=True)
            module.declare("void mark_last(char *, long)")(bytearray(1), 1)
            if ending == "close":
                module.close()
        def interrupt(frame, event, _):
            code = frame.f_code
            if event in ("call", "c_return") and "/isolation/" in code.co_filename:
                place = code, frame.f_lasti, frame.f_back and frame.f_back.f_lasti
                if places.setdefault(place, len(places)) == moment:
                    raise KeyboardInterrupt
        life()
        before, places = os.listdir("/proc/self/fd"), {}
        for moment in itertools.chain([-1], itertools.count(0, 23)):
            if moment >= len(places):
                break
            try:
                sys.setprofile(interrupt)
                life()
                sys.setprofile(None)
                gc.collect()  # an interrupt in a finalizer is raised just after it
            except KeyboardInterrupt:
                pass
            gc.collect()
            where = list(places)[moment]
            assert os.listdir("/proc/self/fd") == before, where
            try:
                sys.exit(f"{os.waitpid(-1, os.WNOHANG)} is left after {where}")
            except ChildProcessError:
                pass
        print(len(places) > 100)
    """
    done = run("-c", script(code, path=path, ending=ending))
    assert (done.stdout.strip(), done.stderr) == ("True", ""), done.stderr
