"""exit, abort, assert and unresolved functions."""

import ctypes
import errno
import os
import pickle
import signal
import threading

import pytest
from leaving import Functions

import pyrtmod
from pyrtmod import CallError, ClosedError, NativeExitError, NotFoundError, UnresolvedSymbolWarning
from support import child, run, script

pytestmark = [pytest.mark.linux, pytest.mark.glibc]
LOAD = "from leaving import Functions\nimport ctypes, warnings\nwarnings.simplefilter('ignore')\n"


def status_of(function, *arguments):
    with pytest.raises(NativeExitError) as raised:
        function(*arguments)
    return raised.value.status


def outcome(code, **values):
    done = run("-c", script(LOAD + code, **values))
    return done.returncode, done.stdout.strip(), done.stderr


@pytest.mark.parametrize("flags", [(), ("-Wl,-z,now,-z,relro",), ("-fno-plt", "-O2"), ("-O0",)], ids=str)
def test_exit_raises_and_stops_the_library_until_it_is_loaded_again(copy_of, flags):
    c = Functions(path := copy_of("leaving.c", *flags))
    assert (c.count(), c.leave(-1), c.leave(-2)) == (1, -1, -2)
    with pytest.raises(NativeExitError, match=r"libleaving\.so called exit\(3\)") as raised:
        c.leave(3)
    assert isinstance(raised.value, CallError) and pickle.loads(pickle.dumps(raised.value)).status == 3
    with pytest.raises(ClosedError, match=r"stopped when .* called exit\(3\)"):
        c.count()
    fresh = Functions(path)
    assert fresh.count() == 1
    with pytest.raises(NativeExitError, match=r"exit\(0\)"):
        fresh.leave.bind(0)()


@pytest.mark.parametrize("options", [{"reloadable": True}, {"deepbind": True}, {"defer": True}, {"local": False}])
def test_however_the_library_is_loaded(path, options):
    code = """
try:
    (c := Functions(path, **options)).give_up()
except pyrtmod.NativeExitError as error:
    print(error.status, error)
try:
    c.count()
except pyrtmod.ClosedError:
    print(Functions(path, **options).count())
"""
    assert child(LOAD + code, path=path, options=options) == f"None {path} called abort()\n1"


def test_an_assertion_gives_its_text(c):
    with pytest.raises(NativeExitError, match=r"assertion `n > 0` at .*leaving.c:\d+ in check") as raised:
        c.check(0)
    assert (raised.value.assertion, raised.value.status) == ("n > 0", None)


def test_the_relatives_of_exit_and_assert(cc):
    text = "#include <assert.h>\n#include <stdlib.h>\nvoid leave(int n) { assert_perror(n); quick_exit(6); }"
    path = cc(text, "-D_GNU_SOURCE")
    assert status_of(pyrtmod.load_module(path).declare("void leave(int)"), 0) == 6
    with pytest.raises(NativeExitError, match=r"assertion `No such file or directory` at .* in leave"):
        pyrtmod.load_module(path).declare("void leave(int)")(errno.ENOENT)


@pytest.mark.parametrize("name", ["leave_for_text", "leave_for_struct", "leave_for_long_double"])
def test_whatever_the_function_would_have_returned(c, name):
    with pytest.raises(NativeExitError):
        getattr(c, name)()


def test_through_a_pointer_in_the_librarys_data(c):
    assert c.fails_by_exit()
    assert status_of(c.fail, 4) == 4


def test_such_a_pointer_keeps_what_c_stores_in_it(c, path):
    statuses = []
    c.set_on_failure(statuses.append)
    pyrtmod.load_module(path)  # which sets the traps again
    c.fail(4)
    assert statuses == [4]


def test_a_stopped_library_keeps_its_handles(c, capfd):
    make = c.module.declare("void *make(void)", release="release")
    make().close()
    kept = make()
    with pytest.raises(NativeExitError):
        c.give_up()
    kept.close()
    assert capfd.readouterr().out == "released\n"


def test_only_the_inner_call_ends(c, copy_of):
    inner = Functions(copy_of("leaving.c", name="inner"))
    assert c.apply(lambda n: status_of(inner.leave, n), 5) == 5
    assert c.count() == 1


def test_on_a_python_thread(c):
    statuses = []
    thread = threading.Thread(target=lambda: statuses.append(status_of(c.leave, 4)))
    thread.start()
    thread.join()
    assert statuses == [4]


def test_a_dependency_stops_with_its_users(cc, path):
    user = cc("int leave(int); int pass_on(int n) { return leave(n); }", "-O2", path)
    pass_on = pyrtmod.load_module(user).declare("int pass_on(int)")
    with pytest.raises(NativeExitError, match=r"libleaving\.so called"):
        pass_on(1)
    with pytest.raises(ClosedError):
        pass_on(-1)
    assert pyrtmod.load_module(user).declare("int pass_on(int)")(-1) == -1


def test_a_library_that_takes_its_symbols_from_the_global_scope_stops_too(cc, path):
    code = """
def load():
    return Functions(path, local=False), pyrtmod.load_module(user).declare("int next(void)")
provider, next_count = load()
for attempt in (next_count, provider.give_up, next_count, lambda: load()[1]()):
    try:
        print(attempt())
    except pyrtmod.PyrtmodError as error:
        print(type(error).__name__)
"""
    printed = child(LOAD + code, path=path, user=cc("int count(void); int next(void) { return count(); }"))
    assert printed.split() == ["1", "NativeExitError", "ClosedError", "1"]


def test_a_dependency_that_nothing_else_uses_is_fresh_too(cc, path):
    text = "int count(void); void exit(int); int next(int n) { int calls = count(); if (n) exit(n); return calls; }"
    user, neighbour = cc(text, path), cc(text, path)

    def next_of(library):
        return pyrtmod.load_module(library).declare("int next(int)")

    status_of(next_of(user), 1)
    in_use = next_of(neighbour)
    assert in_use(0) == 1
    status_of(next_of(user), 1)
    assert (in_use(0), next_of(user)(0)) == (3, 4)


def test_buffered_output_is_written_at_the_stop_and_not_over_that_of_a_fresh_copy(cc, tmp_path):
    text = """
        #include <stdio.h>
        #include <stdlib.h>
        void wait_for_input(int descriptor) { fgetc(fdopen(descriptor, "r")); }
        void save(const char *path, int status) {
            FILE *file = fopen(path, "w");
            fprintf(file, "%d", status);
            status ? exit(status) : fclose(file);
        }
    """
    code = """
        import pathlib, threading, time
        module = pyrtmod.load_module(path)
        threading.Thread(target=module.declare("void wait_for_input(int)"), args=os.pipe()[:1], daemon=True).start()
        time.sleep(0.1)
        for status in (7, 0):
            try:
                pyrtmod.load_module(path).declare("void save(const char *, int)")(result, status)
            except pyrtmod.NativeExitError:
                print(pathlib.Path(result).read_text(), flush=True)
    """
    assert child(code, path=cc(text), result=tmp_path / "result") == "7"
    assert (tmp_path / "result").read_text() == "0"


def test_an_exit_that_the_program_supplies_is_called(path):
    code = "Functions(path, symbols={'exit': ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda n: os._exit(n + 1))}).leave(4)"
    assert outcome(code, path=path) == (5, "", "")


def test_a_signal_that_came_during_the_call_is_not_lost(c):
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            c.leave_after_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    with pytest.raises(ClosedError):
        c.count()


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("pyrtmod.load_module('c').declare('void exit(int)')(5)", 5),
        ("ctypes.CDLL(path).leave(6)", 6),
        ("ctypes.PyDLL(path).leave(6)", 6),
        ("c.apply(lambda n: ctypes.CDLL(path).leave(n), 6)", 6),
        ("ctypes.CDLL(path).give_up()", -signal.SIGABRT),
        ("c.leave_on_thread()", 7),
        ("c.leave_in_handler()", 8),
        ("ctypes.CDLL(None).on_exit(ctypes.CDLL(path).leave, None); sys.exit(4)", 4),
    ],
)
def test_elsewhere_c_has_its_own_way(path, code, status):
    assert outcome(f"c = Functions(path)\n{code}\nprint('went on')", path=path)[:2] == (status, "")


def test_elsewhere_an_assertion_is_printed_by_libc(path):
    status, _, printed = outcome("c = Functions(path); ctypes.CDLL(path).check(0)", path=path)
    assert status == -signal.SIGABRT and "check: Assertion `n > 0' failed" in printed


def test_without_unwind_tables_c_has_its_own_way(cc):
    library = cc(
        "void exit(int); void leave(void) { exit(3); }", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"
    )
    assert outcome("pyrtmod.load_module(path).declare('void leave(void)')()", path=library) == (3, "", "")


@pytest.mark.toolchain
def test_a_team_of_openmp_threads_is_not_left(cc):
    text = '#include <stdlib.h>\nvoid leave(void) { _Pragma("omp parallel") { _Pragma("omp master") exit(3); } }'
    assert outcome("pyrtmod.load_module(path).declare('void leave(void)')()", path=cc(text, "-fopenmp"))[0] == 3


def test_next_to_the_recursion_limit_c_never_goes_on_past_exit(path):
    code = """
from leaving import frames_left
leave = Functions(path).leave.bind(3)
for spare in range(40):
    if not (pid := os.fork()):
        def descend(levels):
            return descend(levels - 1) if levels else leave()
        try:
            descend(frames_left() - spare)
        except (RecursionError, pyrtmod.NativeExitError) as error:
            os._exit(100 + isinstance(error, RecursionError))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""
    statuses = set(map(int, outcome(code, path=path)[1].split()))
    assert statuses <= {101, -signal.SIGABRT, -signal.SIGTRAP, 3, 100} and {3, 101} <= statuses


def test_a_child_that_c_forks_exits_whatever_other_threads_do(path):
    code = """
import threading
c = Functions(path)
assert c.leave_in_child() == 9
def spin():
    while True:
        pass
threading.Thread(target=spin, daemon=True).start()
assert {c.leave_in_child() for _ in range(10)} == {9}
try:
    c.leave(1)
except pyrtmod.NativeExitError:
    print("trapped again")
"""
    assert outcome(code, path=path) == (0, "trapped again", "")


def test_a_child_of_vfork_exits_and_leaves_the_interpreter_whole(path):
    code = """
from leaving import frames_left
c, before = Functions(path), frames_left()
print({c.leave_in_vfork_child() for _ in range(5)}, before - frames_left())
"""
    assert outcome(code, path=path) == (0, "{9} 0", "")


def test_a_fork_leaves_the_traps_of_other_libraries(path, copy_of):
    code = """
import threading
threading.Thread(target=threading.Event().wait, daemon=True).start()
def while_it_lasts(n):
    try:
        Functions(other).leave(n)
    except pyrtmod.NativeExitError as error:
        return error.status
print(Functions(path).apply_after_fork(while_it_lasts, 4))
"""
    assert outcome(code, path=path, other=copy_of("leaving.c", name="other")) == (0, "4", "")


def test_in_a_child_that_python_forks_it_is_an_exception(path):
    code = """
c = Functions(path)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
try:
    c.leave(1)
except pyrtmod.NativeExitError:
    print("raised")
"""
    assert outcome(code, path=path) == (0, "raised", "")


def test_a_library_that_ctypes_loaded_first(path):
    plain = ctypes.CDLL(os.fspath(path))
    with pytest.raises(NativeExitError):
        Functions(path).leave(1)
    assert plain.count() == 1


@pytest.mark.parametrize(("function", "missing"), [("reach", "absent"), ("jump_to_it", "absent_too")])
def test_an_unresolved_function_is_named(copy_of, function, missing):
    with pytest.warns(UnresolvedSymbolWarning, match="raises NotFoundError"):
        c = Functions(path := copy_of("lacking.c"), "lacking")
    with pytest.raises(NotFoundError, match=f"liblacking.so called {missing}, which nothing provides"):
        getattr(c, function)()
    with pytest.raises(ClosedError, match=missing):
        c.fine()
    with pytest.warns(UnresolvedSymbolWarning):
        assert Functions(path, "lacking").fine() == 1


def test_an_unresolved_function_comes_with_its_diagnosis(cc):
    old = cc("#include <string>\nint size(std::string s) { return 1; }", "-D_GLIBCXX_USE_CXX11_ABI=0", language="cc")
    text = '#include <string>\nint size(std::string);\nextern "C" int f() { return size("x"); }'
    with pytest.warns(UnresolvedSymbolWarning):
        module = pyrtmod.load_module(cc(text, "-Wl,-z,lazy,--no-as-needed", old, language="cc"))
    with pytest.raises(NotFoundError, match="only the C\\+\\+ string ABI differs"):
        module.declare("int f(void)")()


def test_outside_a_call_an_unresolved_function_gives_one_line(copy_of):
    path = copy_of("lacking.c")
    ended = outcome("c = Functions(path, 'lacking'); ctypes.CDLL(path).reach()", path=path)
    assert ended == (127, "", f"{path}: undefined symbol: absent\n")


@pytest.mark.parametrize(
    ("later", "printed"),
    [
        ("ctypes.CDLL(provider, ctypes.RTLD_GLOBAL)", "46.5"),
        ("ctypes.CDLL(user)", "46.5"),
        ("ctypes.CDLL(provider)", "not found"),
    ],
)
def test_a_later_library_provides_it_as_the_loader_would_have_it(copy_of, later, printed):
    path, provider = copy_of("lacking.c"), copy_of("lacking.c", "-DPROVIDER", name="provider")
    user = copy_of("lacking.c", "-DPROVIDER", "-Wl,--no-as-needed", path, name="user")
    code = f"""
c = Functions(path, "lacking")
{later}
try:
    print(c.reach())
except pyrtmod.NotFoundError:
    print("not found")
"""
    assert outcome(code, path=path, provider=provider, user=user) == (0, printed, "")
