import ast
import ctypes
import importlib.util
import os
import pickle
import shutil
import sys
import zlib
from pathlib import Path
from unittest import mock

import pytest

import pyrtmod
from pyrtmod.cabi.target import platform_name
from pyrtmod.cli.main import main
from support import FIXTURES, ROOT, build, child, need, run

HEADER = """
#include <stdio.h>
#include <stdint.h>
#define LIMIT INT16_MAX
#define PASTE(a, b) a ## b
#define PASTED PASTE(UINT8, _MAX)
#define plus_one(x) add(x, 1)
static inline const char *where(void) { return __FILE__; }
#define BUMPED bump()
typedef struct { int16_t x, y; } point;
struct untold { int n; };
extern int counter;
extern const int fixed;
int add(int a, int b);
int bump(void);
point *make_point(void);
void drop_point(point *);
"""
SOURCE = """
#include <stdlib.h>
int counter = 3;
const int fixed = 9;
int add(int a, int b) { return a + b; }
int bump(void) { return ++counter; }
point *make_point(void) { return calloc(1, sizeof(point)); }
void drop_point(point *p) { free(p); counter = -1; }
"""
AWKWARD = r"""
#define QUOTES "\"\"\" + print('ran') + \"\"\" \'\'\' \\"
#define LINES "a\nprint('ran')\r\\N{x} é @int"
#define TYPE_CHECKING 7
#define install 8
#define None 9
#define ﬁle 10
#define file 11
#define dollar$ 12
#define pick(lambda, lambda_, args, ...) (lambda)
typedef struct os { int from, self, typing, bytes, values; struct os *os; const char *str; } os;
typedef struct { union { int a; float b; }; os _os; } _Record;
typedef int Buffer;
extern int pyrtmod;
int ctypes(int in, int in_, const char *bytes, os *);
int typing(void), lambda(void), object(int, ...), globals(void);
"""
AWKWARD_SOURCE = """
int pyrtmod = 4;
int ctypes(int in, int in_, const char *bytes, os *s) { return in + in_ + s->from; }
int typing(void) { return 1; }
int lambda(void) { return 2; }
int globals(void) { return 3; }
int object(int n, ...) { return n; }
"""


def on_this_machine(test):
    return pytest.mark.linux(pytest.mark.toolchain(test))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def imported(monkeypatch):
    def load(path):
        spec = importlib.util.spec_from_file_location(Path(path).stem, Path(path).absolute())
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, module)
        spec.loader.exec_module(module)
        return module

    return load


def bind(*words, output="bound.py"):
    assert main(["bind", *map(str, words), "-o", str(output)]) == 0
    return Path(output)


@pytest.fixture
def demo(cc):
    Path("demo.h").write_text(HEADER)
    cc(HEADER + SOURCE, name="libdemo.so")
    return bind("./libdemo.so", "./demo.h")


@pytest.fixture
def awkward(cc):
    name = "./it's \"\"\" \\ \nprint('ran').h"
    Path(name).write_text(AWKWARD, "utf-8")
    cc(AWKWARD + AWKWARD_SOURCE, name="lib'''awkward.so")
    return bind("./lib'''awkward.so", name, output="awkward_c.py")


@pytest.fixture
def frozen(lib):
    text = Path(__file__).with_name("format_1.py.txt").read_text()
    text = text.replace("LIBRARY", lib("basics").name).replace("PLATFORM", platform_name())
    Path("frozen.py").write_text(text)
    return Path("frozen.py")


def test_format_1_keeps_opening(frozen, imported):
    c = imported(frozen)
    assert (c.add(2, 3), c.twice(4), c.ANSWER, c.GREEN) == (5, 8, 42, 5)
    assert c.GREETING == "café".encode()
    assert (ctypes.sizeof(c.pair), c.pair(value=7).value) == (5, 7)
    with pytest.raises(AttributeError, match=r"basics\.h:10 declares absent"):
        _ = c.absent
    with pytest.raises(AttributeError, match="inline_one"):  # whose body that format did not keep
        _ = c.inline_one


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("install(1, globals(),", "install(3, novelty=1,", "(?s)format 3.*upgrade pyrtmod"),
        (platform_name(), "plan9 libc mips", "(?s)frozen has the types.* of plan9.*pyrtmod bind"),
    ],
)
def test_what_cannot_be_trusted_is_refused(frozen, imported, old, new, message):
    frozen.write_text(frozen.read_text().replace(old, new))
    with pytest.raises(pyrtmod.LoadError, match=message):
        imported(frozen)


def test_it_moves_with_its_library_and_needs_no_header(lib, tmp_path):
    library = lib("basics")
    os.makedirs("package/lib")
    library.rename(f"package/lib/{library.name}")
    Path("basics.h").write_text("#include <stddef.h>\n#ifdef WANTED\nint add(int, int);\n#endif")
    words = f"package/lib/{library.name}", "basics.h", "-I.", "-DWANTED"
    text = bind(*words, output="package/basics_c.py").read_text()
    assert tmp_path.name not in text
    os.rename("package", "moved")
    os.remove("basics.h")
    code = """
        sys.path.insert(0, folder)
        from moved.basics_c import add, __pyrtmod__
        print(add(1, 2), "moved" in __pyrtmod__.library.path)
    """
    assert child(code, env={"PYRTMOD_CACHE_DIR": tmp_path / "no"}, folder=tmp_path) == "3 True"
    assert not (tmp_path / "no").exists()


@on_this_machine
def test_names_and_variables(demo, imported):
    c = imported(demo)
    assert "add" not in vars(c) and c.where() == b"demo.h"
    assert (c.add(1, 2), c.plus_one(4), c.LIMIT, c.PASTED, c.point(1, 2).y) == (3, 5, 32767, 255, 2)
    assert (c.counter, c.bump(), c.counter) == (3, 4, 4)
    c.counter = 20
    assert c.bump() == 21
    for name, error in (("fixed", TypeError), ("LIMIT", AttributeError), ("countr", AttributeError)):
        with pytest.raises(error):
            setattr(c, name, 1)
    with pytest.raises(AttributeError, match="counter"):
        _ = c.countr
    assert {"add", "counter", "point", "LIMIT"} <= set(dir(c))
    assert not {"printf", "FILE", "EOF", "uint64_t", "install", "TYPE_CHECKING"} & set(dir(c))
    everything = {}
    exec("from bound import *", everything)
    assert everything["add"] is c.add and c.counter + 1 == 22 == c.BUMPED  # which `import *` did not run
    with mock.patch("bound.add", return_value=0):
        assert c.add(1, 2) == 0
    assert c.add(1, 2) == pickle.loads(pickle.dumps(c.add))(1, 2) == 3


@on_this_machine
def test_the_module_beneath(demo, imported):
    c = imported(demo)
    module = c.__pyrtmod__
    assert module.type("struct untold")(4).n == 4
    c.drop_point(c.make_point())
    c.counter = 0
    module.declare("make_point", release="drop_point")
    with c.make_point() as handle:
        assert isinstance(handle, pyrtmod.Handle)
    assert c.counter == -1
    module.define("#include <stdio.h>\n#include <errno.h>")
    assert (c.EOF, c.ENOENT) == (-1, 2)
    module.close()
    with pytest.raises(pyrtmod.ClosedError):
        _ = c.add
    assert "bound" in repr(c) and "add" not in dir(c)


@on_this_machine
def test_it_is_deterministic_and_changes_little(demo, tmp_path):
    before = demo.read_text()
    shutil.copytree(tmp_path, "elsewhere", ignore=shutil.ignore_patterns("elsewhere", "cache"))
    for seed in (1, 2):
        words = "-m", "pyrtmod", "bind", "./libdemo.so", "./demo.h"
        assert run(*words, cwd="elsewhere", env={"PYTHONHASHSEED": seed}).stdout == before
    Path("demo.h").write_text("enum { FIRST };\n" + HEADER)
    added = set(bind("./libdemo.so", "./demo.h").read_text().split("\n")) - set(before.split("\n"))
    assert len(added) == 3  # its type, its declaration, and the line numbers


@on_this_machine
def test_text_from_a_header_stays_text(awkward, imported, capsys):
    calls = [n for n in ast.walk(ast.parse(awkward.read_bytes())) if isinstance(n, ast.Call)]
    assert {ast.unparse(n.func) for n in calls} == {"install", "globals", "typing_2.TypeVar"}
    c = imported(awkward)
    assert c.QUOTES == b'""" + print(\'ran\') + """ \'\'\' \\'
    assert c.LINES == "a\nprint('ran')\r\\N{x} é @int".encode()
    names = "TYPE_CHECKING", "install", "None", "ﬁle", "file", "dollar$", "pyrtmod"
    assert [getattr(c, name) for name in names] == [7, 8, 9, 10, 11, 12, 4]
    assert (c.typing(), getattr(c, "lambda")(), c.globals()) == (1, 2, 3)
    assert c.ctypes(1, 2, "", c.os(4)) == 7
    assert capsys.readouterr().out == ""


@on_this_machine
def test_the_rules_for_output(demo, capsys):
    before = demo.read_text()
    for words, message in (
        (["./absent.h", "-o", "bound.py"], "absent.h"),
        (["./demo.h", "-o", "no/bound.py"], "its folder is missing"),
        (["./demo.h", "-o", "demo.h"], "one of the inputs"),
    ):
        assert main(["bind", "./libdemo.so", *words]) == 1
        assert message in capsys.readouterr().err
    assert demo.read_text() == before
    demo.write_text("")
    demo.chmod(0o640)
    os.symlink(demo, "link.py")
    assert bind("./libdemo.so", "./demo.h", output="link.py").is_symlink()
    assert (demo.read_text(), demo.stat().st_mode & 0o777) == (before, 0o640)
    assert not list(Path().glob("*.partial"))


@on_this_machine
@pytest.mark.parametrize(
    ("library", "header", "prefixes"),
    [
        ("z", "zlib.h", ("z", "Z", "gz", "inflate", "deflate", "crc", "MAX_W")),
        ("sqlite3", "sqlite3.h", ("sqlite", "SQLITE")),
        ("c", "fcntl.h", ("O_", "F_", "open")),
        pytest.param("SDL2", "SDL2/SDL.h", ("SDL", "AUDIO_", "KMOD"), marks=pytest.mark.peers),
    ],
)
def test_it_has_all_that_the_header_gives(imported, library, header, prefixes):
    path = bind(library, header)
    bound, direct = imported(path), pyrtmod.load_module(library, header=header).c
    own_name = {"SDL2": "SDL2-2.0"}.get(library, library)  # libSDL2.so is only in the development package
    assert "/usr/" not in path.read_text() and f"library={own_name!r}" in path.read_text()

    def described(names):
        found = {name: getattr(names, name) for name in dir(names) if name.startswith(prefixes)}
        found.pop("SDL_FILE", None)  # it is __FILE__, which in bindings has no folder
        return {
            name: (ctypes.sizeof(value), str(value.__doc__).rpartition("\n\n")[2]) if isinstance(value, type)
            else value.__doc__.partition("\n\n")[0] if callable(value) else value
            for name, value in found.items()
        }  # fmt: skip

    assert described(bound) == described(direct) and len(described(bound)) > 40
    assert not hasattr(bound, "strlen") and not hasattr(bound, "EXIT_FAILURE")


PROGRAM = """
import ctypes
import pyrtmod
import awkward_c
import scene_c as one
import scene_too as two
import sqlite3_c as sql
import zlib_c as z


def compress(data: bytes) -> bytes:
    stream = z.z_stream(next_in=data, avail_in=len(data))
    assert z.deflateInit(stream, z.Z_BEST_SPEED) == z.Z_OK
    chunk, output, status = bytearray(16), b"", z.Z_OK
    while status != z.Z_STREAM_END:
        stream.next_out, stream.avail_out = chunk, len(chunk)
        status = z.deflate(ctypes.byref(stream), z.Z_FINISH)
        output += chunk[: len(chunk) - stream.avail_out]
    z.deflateEnd(ctypes.pointer(stream))
    assert ctypes.sizeof(z.z_stream) * 2 == ctypes.sizeof((z.z_stream * 2)())
    assert z.uLong(5).value == 5 and z.z_stream.avail_in.offset > 0
    return output


def double(
    context: "ctypes._Pointer[sql.sqlite3_context]",
    count: int,
    values: "ctypes._Pointer[ctypes._Pointer[sql.sqlite3_value]]",
) -> None:
    sql.sqlite3_result_int(context, 2 * sql.sqlite3_value_int(values[0]))


db, statement = ctypes.POINTER(sql.sqlite3)(), ctypes.POINTER(sql.sqlite3_stmt)()
assert sql.sqlite3_open(":memory:", ctypes.byref(db)) == sql.SQLITE_OK
sql.sqlite3_create_function(db, "twice", 1, sql.SQLITE_UTF8, None, double, None, None)
sql.sqlite3_prepare_v2(db, "select twice(?)", -1, statement, None)
sql.sqlite3_bind_text(statement, 1, "21", -1, sql.SQLITE_TRANSIENT)
assert sql.sqlite3_step(statement) == sql.SQLITE_ROW
sql.sqlite3_temp_directory = None
awkward_c.pyrtmod += awkward_c.ctypes(1, 2, "", awkward_c.os(4, self=1, str="x"))
assert awkward_c._Record(b=1.5).b == 1.5 and z.__pyrtmod__.type("uInt")().value == 0

scene, size = one.scene_new(), ctypes.c_int()
assert scene and (pixels := two.pixels_of(scene)) and (blob := one.blob(size))
scene.width, scene.title, scene.rate, scene.next = 3, "name", two.ratio_twice(one.ratio(1, 2)), two.scene_new()
(pixels + 1)[0] = two.ratio_twice((1, 2)).num + one.ratio_twice({"num": 1}).num + one.total([1, 2], 2)
assert two.scene_area(scene) == one.scene_area(two.scene(width=2, rate=(1, 3)))
assert one.scene_area((two.scene * 1)(scene[0])) == 6
assert scene.title == b"name" and scene.title.decode() == "name" and bytes(blob) == b"a" and pixels[:2] == [0, 7]
assert int(pixels + 1) - int(pixels) == (pixels + 1) - pixels == one.checksum("\\x01", 1)
assert one.scene_grow(scene) + one.SUM([1, 2]) + one.ALIVE + one.ratio(one.RATIO_INIT).den > one.primes[0]
assert pyrtmod.view(pixels, 4)[1] == 7 and one.apply(two.triple, 1) == 3
two.scene_area(one.__pyrtmod__.own(scene.next, release="scene_free"))
print(sql.sqlite3_column_int(statement, 0), compress(b"hello" * 99).hex())
"""
MISTAKES = [
    "sql.sqlite3_step(db)",
    "z.crc32('0', b'', 0)",
    "z.crc32(0, 1.5, 4)",
    "scene.widht = 1",
    "scene.width = 'wide'",
    "scene.rate = two.span()",
    "two.ratio_twice(one.span())",
    "two.opaque_close(scene)",
    "pixels.width",
    "blob + b'text'",
    "z.crc32(0, b'')",
    "z.crc33",
    "z.z_stream().avail",
    "z.z_stream().avail_in = 'many'",
    "z.z_stream(avail=1)",
    "z.deflateInit(z.gz_header(), 1)",
    "z.Z_OK + z.ZLIB_VERSION",
    "awkward_c.pyrtmod = 1.5",
]


@pytest.fixture
def program(awkward):
    header = FIXTURES / "c" / "scene.h"
    build["compile_library"](header.with_suffix(".c"), Path("libscene.so").absolute())
    bind("./libscene.so", header, output="scene_c.py")
    bind("./libscene.so", header, output="scene_too.py")
    bind("z", "zlib.h", output="zlib_c.py")
    bind("sqlite3", "sqlite3.h", output="sqlite3_c.py")
    Path("program.py").write_text(PROGRAM)
    return "program.py"


@on_this_machine
def test_real_jobs(program):
    done = run(program, env={"PATH": ""})
    assert done.stderr == ""
    answer, compressed = done.stdout.split()
    assert (answer, zlib.decompress(bytes.fromhex(compressed))) == ("42", b"hello" * 99)


@on_this_machine
@pytest.mark.peers
def test_mypy_accepts_the_right_and_catches_the_wrong(program):
    need("mypy")
    sdl = bind("SDL2", "SDL2/SDL.h", output="sdl_c.py")
    Path("wrong.py").write_text(PROGRAM + "\n".join(MISTAKES))
    options = "--config-file=", "--strict", "--follow-imports=silent", "--no-error-summary"
    files = program, "wrong.py", sdl, "zlib_c.py", "sqlite3_c.py", "awkward_c.py", "scene_c.py"
    done = run("-m", "mypy", *options, *files, env={"MYPYPATH": ROOT, "PYTHONPATH": ""})
    found = {line.split(": ")[0] for line in done.stdout.splitlines() if ": error:" in line}
    first = PROGRAM.count("\n") + 1
    assert found == {f"wrong.py:{first + index}" for index in range(len(MISTAKES))}, done.stdout
