"""Exits of each usable kind leave the process as it was."""

import pytest

from support import child, run, script

pytestmark = [pytest.mark.linux, pytest.mark.glibc]

KINDS = """
import ctypes, signal, threading
from leaving import Functions, frames_left

c, cxx = Functions(path), Functions(cxx_path, "throwing")

@pyrtmod.callback(noreturn=True)
def refuse(n):
    raise KeyError(n)

def throw(n):
    c.throw(n)

def expect(error, function, *arguments):
    try:
        function(*arguments)
    except error:
        return 1
    return 0

leave = {
    "throw": lambda n: expect(pyrtmod.CallError, cxx.attempt, 1),
    "noreturn": lambda n: expect(KeyError, c.report, refuse, n),
    "longjmp": lambda n: int(c.protect(throw, n) == -n),
}[kind]
"""
REPEAT = """
def state():
    def nested(depth):  # through C, which some Pythons count apart
        try:
            return next(map(nested, [depth + 1]))
        except RecursionError:
            return depth
    return frames_left(), nested(0), ctypes.CDLL(None).PyGILState_Check()

class Heap(ctypes.Structure):  # struct mallinfo2
    _fields_ = [("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2)]

def read():
    "Not the resident size, which under qemu includes the emulator's translated code."
    gc.collect()
    with open("/proc/self/maps") as lines:
        spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in lines]
    heap = ctypes.CFUNCTYPE(Heap)(("mallinfo2", ctypes.CDLL(None)))()
    readings.append((sys.getallocatedblocks(), heap.in_use, sum(end - start for start, end in spans)))

def work():
    before, arrived = state(), 0
    for _ in range(5):  # the same threads throughout, since qemu keeps memory for each one that has ended
        arrived += sum(leave(1000 + n) + c.apply(leave, 1000 + n) for n in range(total // 40))
        batch_end.wait()
    results.append((arrived, before, state()))

state()  # the interpreter specializes it, which changes what it counts
readings, results, batch_end = [], [], threading.Barrier(4, read)
threads = [threading.Thread(target=work) for _ in range(3)]
for thread in threads:
    thread.start()
work()
for thread in threads:
    thread.join()
assert [(arrived, before == after) for arrived, before, after in results] == [(total // 4, True)] * 4, results
growth = [min(after[at] - before[at] for before, after in zip(readings[1:], readings[2:])) for at in range(3)]
assert growth[0] < 200 and growth[1] < 32 << 10 and growth[2] <= 0, readings
assert (cxx.guards_alive(), cxx.is_handling(), c.count()) == (0, 0, 1)
"""
INTERRUPT = """
class Tick(BaseException):
    pass

def tick(number, frame):
    global is_wanted, raised
    if is_wanted:
        is_wanted, raised = False, raised + 1
        raise Tick

leave(1)
is_wanted, raised, caught = False, 0, 0
signal.signal(signal.SIGALRM, tick)
signal.setitimer(signal.ITIMER_REAL, 0.0007, 0.0007)
while caught < 300:
    try:
        is_wanted = True
        assert leave(1)
        is_wanted = False
    except Tick:
        caught += 1
signal.setitimer(signal.ITIMER_REAL, 0)
assert (raised, cxx.guards_alive(), cxx.is_handling()) == (caught, 0, 0), (raised, caught)
"""


@pytest.fixture(params=["throw", "noreturn", "longjmp"])
def values(request, path, copy_of):
    return {"kind": request.param, "path": path, "cxx_path": copy_of("throwing.cc", "-std=c++17", "-O2")}


@pytest.mark.parametrize("total", [2000, pytest.param(100_000, marks=pytest.mark.stress)])
def test_nested_and_from_four_threads(values, total):
    done = run("-c", script(KINDS + REPEAT, total=total, **values), timeout=3600)  # an emulator needs long
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


def test_a_signal_at_any_moment_is_raised_and_harms_nothing(values):
    child(KINDS + INTERRUPT, **values)
