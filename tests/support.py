"""Helpers shared by the tests."""

import gc
import importlib.util
import itertools
import os
import runpy
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "fixtures"
CORPUS = Path(os.environ.get("PYRTMOD_TEST_CORPUS", ROOT.parent / "shared" / "tvm-classic"))
CORPUS_VERSIONS = ("v0.9", "v0.16", "v0.19")
WINDOWS = sys.platform == "win32"
MUSL = sys.platform == "linux" and "musl" in sysconfig.get_config_var("HOST_GNU_TYPE")
SUFFIX = ".dll" if WINDOWS else ".so"
build = runpy.run_path(str(FIXTURES / "build.py"))


def unavailable(reason):
    """Skip, except in CI, where everything must have been installed."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"would skip under CI=true: {reason}")
    pytest.skip(reason)


def need(module):
    """Require a peer without importing it, which would change this process."""
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        unavailable(f"{module} is not installed; it is in the peers dependency group")
    return Path(spec.origin).parent


def run(*arguments, env=None, cwd=None, python=sys.executable, timeout=240):
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
    variables.update({name: str(value) for name, value in (env or {}).items()})
    return subprocess.run(
        [python, *map(str, arguments)],
        env=variables,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
    )


def script(code, **values):
    """`code` with pyrtmod imported, and each of `values` (paths as text) as a variable."""
    plain = {k: str(v) if isinstance(v, Path) else v for k, v in values.items()}
    preamble = "".join(f"{name} = {value!r}\n" for name, value in plain.items())
    return f"import gc, os, sys, pyrtmod\n{preamble}{textwrap.dedent(code)}"


def child(code, env=None, python=sys.executable, **values):
    """Run `code` in a fresh process, which must succeed and keep stderr empty; give its output."""
    done = run("-X", "faulthandler", "-c", script(code, **values), env=env, python=python)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()


def is_mapped(path):
    """Asked of the system, not of the package."""
    if WINDOWS:
        import ctypes

        return bool(ctypes.windll.kernel32.GetModuleHandleW(str(path)))
    return str(path) in Path("/proc/self/maps").read_text(errors="replace")


def usage():
    """Mappings, descriptors, threads and resident bytes of this process."""
    gc.collect()
    return (
        len(Path("/proc/self/maps").read_text().splitlines()),
        len(os.listdir("/proc/self/fd")),
        len(os.listdir("/proc/self/task")),
        int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE"),
    )


def assert_flat(action, count):
    """A leak shows in each of four batches. An allocator that takes one more arena shows in only one."""
    readings = []
    for rounds in [count // 10, *[count // 4] * 4]:  # the first batch fills the caches
        for _ in range(rounds):
            action()
        readings.append(usage())
    mappings, descriptors, threads, memory = (
        [after - before for before, after in itertools.pairwise(series)] for series in zip(*readings, strict=True)
    )
    assert sum(descriptors) <= 0 and min(mappings) <= 1 and min(threads) <= 0 and min(memory) < 512 << 10, readings


def replace(path, source):
    """As linkers and installers do: a new file under the old name."""
    partial = Path(f"{path}.new")
    partial.write_bytes(Path(source).read_bytes())
    os.replace(partial, path)
