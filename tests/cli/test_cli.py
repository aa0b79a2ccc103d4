import io
import json
import os
from pathlib import Path

import numpy as np
import pytest

import pyrtmod
from pyrtmod.cli.main import main
from support import ROOT, SUFFIX, run


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*words):
        status = main(list(map(str, words)))
        out, err = capsys.readouterr()
        return status, (out + err).strip()

    return invoke


@pytest.mark.linux
def test_the_first_command_with_nothing_installed():
    prototype = "unsigned long crc32(unsigned long, const char *, unsigned)"
    done = run("-S", "-m", "pyrtmod", "call", "z", prototype, 0, "hello", 5, cwd=ROOT)
    assert (done.returncode, done.stdout, done.stderr) == (0, "907060870\n", "")


def test_version():
    assert run("-m", "pyrtmod", "--version").stdout.strip() == f"pyrtmod {pyrtmod.__version__}"


@pytest.mark.parametrize(
    ("words", "output"),
    [
        (["int add(int, int)", "0x10", "-007"], "9"),
        (["double echo_double(double)", "-1e3"], "-1000.0"),
        (["size_t length(char *)", "12"], "2"),
        (["size_t length(const char *)", "a.npy=b", "--isolated"], "7"),
        (["bool echo_bool(bool)", "true"], "True"),
        (["const char *echo_text(const char *)", "-12"], "-12"),
        (["const char *echo_text(const char *)", "NULL"], "NULL"),
    ],
)
def test_call(command, lib, words, output):
    assert command("call", lib("basics"), *words) == (0, output)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["int add(int, int)", "1"], "takes 2 arguments"),
        (["int add(int, int)", "1", "x"], "expected a number, not 'x'"),
        (["add", "1", "2"], "plain C function"),
        (["int add(int, int)", "1", "2", "--profile"], "a model's function"),
        (["double sum(const double *, long)", "5", "1"], "expected a .npy file"),
        (["double sum(const double *, long)", "no.npy", "1"], "cannot read no.npy"),
        (["void crash(void)", "--isolated"], "during crash()"),
    ],
)
def test_errors_are_one_message(command, lib, words, message):
    status, output = command("call", lib("basics"), *words)
    assert status == 1 and output.startswith("pyrtmod: error: ") and message in output


def test_arrays(command, lib, tmp_path):
    path = lib("ffi_leaf")
    np.save("a.npy", np.ones((2, 3), "float32"))
    assert command("call", path, "vadd", "a.npy", "a.npy", "out.npy=float32:2x3") == (0, "")
    assert command("call", path, "vadd", "a.npy", "a.npy", "out.npy=float32:7")[0] == 1
    assert "not saved" in command("call", path, "copy", "a.npy", "out.npy")[1]
    assert np.load("out.npy").tolist() == [[2] * 3] * 2
    assert command("call", path, "echo", "a.npy", "-o", "b.npy") == (0, "")
    assert sorted(file.name for file in tmp_path.glob("*.npy*")) == ["a.npy", "b.npy", "out.npy"]


@pytest.mark.linux
@pytest.mark.peers
def test_a_model(command, compiled):
    np.save("x.npy", np.ones((5, 8), "float32"))
    assert '  main(x: R.Tensor((n, 8), dtype="float32")) -> ' in command("inspect", compiled / "mlp.so")[1]
    assert command("call", compiled / "mlp.so", "main", "x=x.npy", "-o", "y.npy", "-o", "z.npy")[0] == 0
    assert (np.load("y.npy").shape, np.load("z.npy").shape) == ((5, 4), (80,))


@pytest.mark.linux
@pytest.mark.peers
@pytest.mark.parametrize("more", [[], ["--isolated"]])
def test_a_profile(command, compiled, more):
    np.save("x.npy", x := np.ones((5, 8), "float32"))
    words = "x.npy", "--profile", "-o", "y.npy", "-o", "z.npy", *more
    status, output = command("call", compiled / "mlp.so", "main", *words)
    kernels = [row.name for row in pyrtmod.load_module(compiled / "mlp.so")["main"].profile(x)]
    assert status == 0 and kernels and set(kernels) <= set(output.split()) and np.load("y.npy").shape == (5, 4)


def test_inspect(command, lib):
    top, _ = lib("top"), lib("mid")
    status, output = command("inspect", top)
    assert status == 1 and f"    libleaf{SUFFIX} => not found" in output
    lib("leaf")
    status, output = command("inspect", top, "--json")
    report = json.loads(output)
    assert (status, report["problems"], report["abi"]) == (0, [], "c")
    assert set(report["exports"]) - {"_init", "_fini"} == {"top"}  # musl's start-up files export those


@pytest.mark.glibc
@pytest.mark.toolchain
def test_a_library_keeps_its_own_symbols(command, cc):
    path = cc("long random(void) { return -7; } long f(void) { return random(); }", "-O0", "-fno-builtin")
    assert "in the process (1):\n  random\n" in command("inspect", path)[1]
    assert command("call", path, "long f(void)") == command("call", path, "long f(void)", "--isolated") == (0, "-7")


def test_control_characters_are_escaped(command, lib):
    path = lib("top")
    path.write_bytes(path.read_bytes().replace(b"libmid", b"\x1b[2J\nx"))
    for words in (["inspect", path], ["call", path, "int top(void)"]):
        output = command(*words)[1]
        assert "\x1b" not in output and r"\x1b[2J\nx" in output


def test_plugins_and_cache(command, lib, tmp_path, monkeypatch):
    path = lib("plugin")
    monkeypatch.setenv("PYRTMOD_PLUGIN_PATH", str(tmp_path))
    assert str(path) in command("plugins")[1]
    pyrtmod.load_module(path, reloadable=True).close()
    assert f"1 file(s), {path.stat().st_size} of" in command("cache")[1]
    assert command("cache", "--clear")[1].startswith("removed 1 file(s)")


@pytest.mark.linux
def test_results_go_through_links_and_pipes(command, lib):
    words = "call", lib("ffi_leaf"), "echo", "a.npy", "-o"
    np.save("a.npy", np.arange(3.0))
    Path("real.npy").touch(0o600)
    os.symlink("real.npy", "link.npy")
    os.symlink("new.npy", "dangling.npy")
    os.mkfifo("pipe.npy")
    with open(os.open("pipe.npy", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        for name in ("link.npy", "dangling.npy", "pipe.npy"):
            assert command(*words, name) == (0, "")
        piped = io.BytesIO(pipe.read())
    assert [np.load(file).tolist() for file in ("real.npy", "new.npy", piped)] == [[0, 1, 2]] * 3
    assert Path("link.npy").is_symlink() and Path("pipe.npy").is_fifo()
    assert Path("real.npy").stat().st_mode & 0o777 == 0o600
    assert "one file is named for two" in command(*words, "link.npy", "-o", "real.npy")[1]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"1.0 2.0\n", "numpy.loadtxt"), (b"", "it is empty"), (b"PK\x03\x04", ".npz archive")]
)
def test_a_file_that_is_no_array(command, lib, content, cause):
    Path("a.npy").write_bytes(content)
    status, output = command("call", lib("ffi_leaf"), "echo", "a.npy")
    assert status == 1 and cause in output and "pickle" not in output


@pytest.mark.parametrize("word", ["soon", "-1", "0", "nan"])
def test_a_bad_timeout(command, capsys, word):
    with pytest.raises(SystemExit, match="2"):
        command("call", "z", "f", "--timeout", word)
    assert f"a positive number of seconds, not {word!r}" in capsys.readouterr().err


@pytest.mark.linux
def test_no_message_has_a_raw_control_character(command, lib, capsys):
    odd = "\x1b[2J\r"
    path = lib("basics", f"lib{odd}.so")
    total = "double sum(const double *, long)"
    for words in (["absent"], [total, f"{odd}.npy", 1], [total, "NULL", 0, "-o", f"{odd}/y.npy"]):
        status, output = command("call", path, *words)
        assert status == 1 and r"\x1b[2J\r" in output and "\x1b" not in output
    with pytest.raises(SystemExit):
        command("plugins", odd)
    assert r"\x1b[2J\r" in capsys.readouterr().err
    with pyrtmod.load_module(path) as module, pytest.raises(pyrtmod.NotFoundError) as missing:
        module["absent"]
    with pytest.raises(pyrtmod.ClosedError) as closed:
        module["add"]
    assert all(str(caught.value).isprintable() for caught in (missing, closed))
