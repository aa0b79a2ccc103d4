"""A load leaves the process as it was, and a fork leaves a library working or refusing."""

import shutil
import subprocess
import sysconfig

import pytest

from support import child, unavailable

pytestmark = pytest.mark.linux
X86 = sysconfig.get_platform().rpartition("-")[2] == "x86_64"
# The first is what -ffast-math links in, which compilers since gcc 13 leave out of shared libraries.
CHANGES = {"rounding": "fesetround(FE_UPWARD)"} | (
    {
        "flushing": "__builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040)",
        "traps": "__builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() & ~0x200)",
        "x87 precision": 'short word = 0x7f; __asm__("fldcw %0" : : "m"(word))',
    }
    if X86
    else {"flushing": "__builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1 << 24)"}
)
CONTROL = """
    long control(void) {
    #ifdef __x86_64__
        unsigned short word; __asm__ volatile("fnstcw %0" : "=m"(word));
        return (long)word << 32 | (__builtin_ia32_stmxcsr() & ~0x3f);
    #else
        return __builtin_aarch64_get_fpcr();
    #endif
    }
"""
IN_CHILD = """
        import signal, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork among threads
        def in_child(act):
            if not (pid := os.fork()):
                signal.alarm(60)
                try:
                    print(act(), flush=True)
                except pyrtmod.ClosedError as error:
                    print("spawn" in str(error), flush=True)
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0
"""


@pytest.mark.parametrize("change", CHANGES)
def test_the_floating_point_environment_is_put_back(cc, change):
    text = f"#include <fenv.h>\n__attribute__((constructor)) static void begin(void) {{ {CHANGES[change]}; }}"
    code = """
        import ctypes
        control = ctypes.CDLL(probe).control
        control.restype = ctypes.c_long
        before = control()
        for load, path in zip((pyrtmod.load_module, pyrtmod.DSOLibrary, ctypes.CDLL), paths):
            load(path)
            print(control() == before)
    """
    path = cc(text, "-lm")
    paths = [shutil.copy(path, f"{path}.{number}") for number in range(3)]
    assert child(code, probe=cc(CONTROL), paths=paths).split() == ["True", "True", "False"]


@pytest.mark.glibc
def test_openmp_runs_after_a_fork(cc):
    source = "int threads(void) { int n = 0;\n#pragma omp parallel num_threads(4) reduction(+:n)\n n++; return n; }"
    code = f"""{IN_CHILD}
        threads = pyrtmod.load_module(path).declare("int threads(void)")
        for _ in range(2):
            print(threads(), flush=True)
            in_child(threads)
    """
    assert child(code, path=cc(source, "-fopenmp")).split() == ["4"] * 4


@pytest.mark.glibc
@pytest.mark.toolchain
def test_go_refuses_after_a_fork(cc, tmp_path):
    if not shutil.which("go"):
        unavailable("needs Go")
    (tmp_path / "main.go").write_text(
        'package main\nimport "C"\n//export seven\n'
        "func seven() C.int { c := make(chan C.int); go func() { c <- 7 }(); return <-c }\nfunc main() {}\n"
    )
    command = ["go", "build", "-buildmode=c-shared", "-o", "libgo.so", "main.go"]
    subprocess.run(command, cwd=tmp_path, check=True)
    user = cc(
        "int seven(void); int eight(void) { return seven() + 1; }", f"-L{tmp_path}", "-l:libgo.so", "-Wl,-rpath,$ORIGIN"
    )
    code = f"""{IN_CHILD}
        import pickle
        seven = pyrtmod.load_module(path).declare("int seven(void)")
        def eight():
            return pyrtmod.load_module(user).declare("int eight(void)")()
        print(seven(), flush=True)
        stored = pickle.dumps(seven)
        for act in (seven, seven.bind(), eight, lambda: callable(pickle.loads(stored)), lambda: pickle.loads(stored)()):
            in_child(act)
        print(seven(), eight())
    """
    assert child(code, path=tmp_path / "libgo.so", user=user).split() == ["7", *["True"] * 5, "7", "8"]
