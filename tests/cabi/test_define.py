"""`define`, `type` and `c`, on C text written here. test_headers.py has real headers."""

import ctypes
import gc
import inspect
import os
import pickle
import pydoc

import pytest

import pyrtmod
from pyrtmod import LoadError, NotFoundError, load_module
from support import child, is_mapped, replace

HEADER = """
#ifndef BASICS_H
#define BASICS_H
#include <stddef.h>
#define API extern
#define ANSWER (6 * 7)
#define TWICE(x) add((x), (x))
#define plus add
typedef struct point { int x; double y; } point;
typedef enum { OFF, ON = ANSWER, NEXT } state;
API int add(int a, int b);
API point midpoint(point, point);
void shift(point *);
size_t length(const char *text);
int sum_of_two(int, int) __asm__("" "add");
static inline int helper(int x) { struct { int y; } z = {x}; __asm__("nop"); return z.y; }
extern int a_variable;
int absent(void);
mystery process_id(void);
int fire(int) garbage garbage;
int boxes_alive(void);
#endif
"""


@pytest.fixture
def header(tmp_path):
    (tmp_path / "basics.h").write_text(HEADER)
    return tmp_path / "basics.h"


@pytest.mark.parametrize("isolated", [False, True])
def test_every_kind_of_name(lib, header, isolated):
    module = load_module(lib("basics"), header=header, isolated=isolated)
    c = module.c
    assert (c.add(1, 2), c.plus(1, 2), c.sum_of_two(1, 2), c.TWICE(4)) == (3, 3, 3, 8)
    assert (c.ANSWER, c.OFF, c.ON, c.NEXT, c.length("abc")) == (42, 0, 42, 43, 3)
    assert c.add is module["add"] and c.point is module.type("struct point")
    point = c.midpoint(c.point(x=0, y=1), c.point(4, 2))
    c.shift(point)
    assert (point.x, point.y) == (3, 1.5)
    c.a_variable += 1
    assert c.a_variable == 8
    with pytest.raises(OverflowError):
        c.a_variable = 1 << 40
    with pytest.raises(AttributeError, match="not a variable"):
        c.ANSWER = 1


@pytest.mark.parametrize(
    ("name", "line", "reason"),
    [
        ("helper", 16, "inline assembly"),
        ("absent", 18, "has no function 'absent'"),
        ("process_id", 19, "'mystery' is not defined"),
        ("fire", 20, "unexpected 'garbage'"),
        ("API", 5, "only qualifies"),
    ],
)
def test_an_unusable_name_spoils_nothing_else(lib, header, name, line, reason):
    c = load_module(lib("basics"), header=header).c
    with pytest.raises(NotFoundError, match=rf"basics\.h:{line}\b.*{reason}"):
        getattr(c, name)
    assert not hasattr(c, name) and name not in dir(c) and c.boxes_alive() == 0


def test_introspection(lib, header):
    c = load_module(lib("basics"), header=header).c
    assert {"add", "ANSWER", "ON", "TWICE", "point", "a_variable"} <= set(dir(c))
    assert list(inspect.signature(c.add).parameters) == ["a", "b"]
    assert list(inspect.signature(c.TWICE).parameters) == ["x"]
    assert "size_t length(const char *text)" in pydoc.render_doc(c)
    with pytest.raises(AttributeError, match="did you mean 'midpoint'"):
        c.midpiont  # noqa: B018
    with pytest.raises(AttributeError, match="was read does not declare it"):
        c.echo_bool  # noqa: B018


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("-7 / 2 + -7 % 2", -4),
        ("~0u >> 1", 0x7FFFFFFF),
        ("(unsigned char)-1 + 1", 256),
        ("1ULL << 63", 1 << 63),
        ("-1 < 0u", 0),
        ("010 + 0x10 + 0b10", 26),
        ("'\\n' + '\\x41'", 75),
        ("0 && 1 / 0 ? 1 : 2.5", 2.5),
        ("0x1p-2f + 1e2", 100.25),
        ('"a\\tb" "\\303\\251"', "a\tbé".encode()),
        ('L"é"', "é"),
        ("sizeof(struct pair) + sizeof(((struct pair *)0)->b)", 18),
        ("offsetof(struct pair, b[1])", 6),
        ("(void *)0", None),
        ("(void (*)(void *))-1", ctypes.c_size_t(-1).value),
        ("LIMIT + 1", 6),
        ("unsigned short", ctypes.c_ushort),
    ],
)
def test_constants(basics, body, value):
    basics.define("#include <stddef.h>\nstruct pair { int a; short b[3]; };")
    basics.define(f"static const int LIMIT = 5;\n#define VALUE {body}")
    assert basics.c.VALUE == value and type(basics.c.VALUE) is type(value)


def test_function_like_macros(basics):
    basics.define("""
        typedef struct { int x; double y; } point;
        int add(int, int); void crash(void);
        #define PACK(a, b) (((unsigned char)(a) << 8) | (unsigned char)(b))
        #define X_OF(p) ((p)->x)
        #define FORWARD(...) add(__VA_ARGS__)
        #define GUARDED(x) ((x) ? 100 / (x) : 0)
        #define RUNS_CODE crash()
    """)
    c = basics.c
    assert (c.PACK("A", 0x142), c.X_OF(c.point(3)), c.FORWARD(1, 2)) == (0x4142, 3, 3)
    assert (c.GUARDED(0), c.GUARDED(7)) == (0, 14)
    with pytest.raises(TypeError, match="takes 2 arguments"):
        c.PACK(1)
    with pytest.raises(OverflowError, match=r"add\(\) argument 1"):
        c.FORWARD(1 << 40, 1)
    assert "RUNS_CODE" in dir(c)  # which does not run it


def test_declare_sees_what_was_defined(basics):
    basics.define("#define API extern\ntypedef double real; enum { PAIR = 2 }; int *box_new(int);")
    total = basics.declare("API real sum(const real values[PAIR], long)")
    assert basics.c.sum is total and total((ctypes.c_double * 2)(1, 2), 2) == 3
    with pytest.raises(ValueError, match="at least 2"):
        total((ctypes.c_double * 1)(), 1)
    assert isinstance(basics.declare("box_new", release="box_free")(1), pyrtmod.Handle)


def test_a_call_through_an_address(basics):
    basics.define("typedef int (*binary)(int, int);")
    for prototype in ("int plus(int, int)", "int (*)(int, int)", "binary"):
        function = basics.declare(prototype, address=basics.get_symbol("add"))
        assert function(2, 3) == 5 and "plus" not in basics
        with pytest.raises(OverflowError):
            function(1 << 40, 1)
    for null in (None, 0, ctypes.c_void_p()):
        with pytest.raises(ValueError, match="NULL"):
            basics.declare("binary", address=null)


def test_a_structure_may_be_completed_later(basics):
    basics.define("struct point; void shift(struct point *);")
    shift = basics.c.shift
    with pytest.raises(ValueError, match="layout of struct point is not known"):
        basics.type("struct point")
    basics.define("struct point { int x; double y; };")
    shift(point := basics.type("struct point")(1))
    assert point.x == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("typedef long number;", "<define>:2: typedef number is defined differently at <define>:1"),
        ("struct open { int x;", "<define>:2"),
        ("#error not this way", "not this way"),
        ('#include "no_such_header.h"', "no_such_header.h"),
    ],
)
def test_a_failed_define_leaves_nothing_behind(basics, text, message):
    basics.define("typedef int number;")
    basics.define("typedef signed number;")
    with pytest.raises((ValueError, NotFoundError), match=message):
        basics.define(f"enum {{ EARLY }};\n{text}")
    assert not hasattr(basics.c, "EARLY") and basics.c.number is ctypes.c_int


def test_a_header_as_people_save_it(lib, header):
    saved = b"\xef\xbb\xbf/* caf\xe9 */" + HEADER.replace("\n", "\r\n").encode()
    header.write_bytes(saved)
    assert load_module(lib("basics"), header=header).c.TWICE(21) == 42


def test_where_headers_are_found(lib, tmp_path, monkeypatch):
    path = lib("basics", f"prefix/lib/basics{lib('basics').suffix}")
    for folder, number in (("prefix/include", 1), ("other", 2), (".", 3)):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "which.h").write_text(f"#define WHICH ({number} * SCALE)")
    monkeypatch.chdir(tmp_path)

    def which(**options):
        return load_module(path, defines={"SCALE": 10}, **options).c.WHICH

    assert which(header="which.h") == 10
    assert which(header=["which.h"], include_dirs=["other"]) == 20
    assert which(header="./which.h") == 30
    with pytest.raises(NotFoundError, match=r"(?s)whcih\.h.*prefix.include"):
        which(header="whcih.h")
    with pytest.raises(TypeError, match="header takes a path"):
        which(header=3)


def test_the_cache_notices_changed_and_shadowing_includes(lib, tmp_path):
    path, folders = lib("basics"), [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        folder.mkdir()
    (folders[1] / "outer.h").write_text("#include <inner.h>")
    inner = folders[1] / "inner.h"
    inner.write_text("#define N 1")
    code = """
        c = pyrtmod.load_module(path, header="outer.h", include_dirs=folders).c
        print(c.N, "pyrtmod.cabi.preprocess.reader" in sys.modules)
    """

    def read():
        return child(code, path=path, folders=list(map(str, folders)))

    assert [read(), read()] == ["1 True", "1 False"]
    before = inner.stat()
    inner.write_text("#define N 2")
    os.utime(inner, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read() == "2 True"
    (folders[0] / "inner.h").write_text("#define N 3")
    assert read() == "3 True"
    (entry,) = (tmp_path / "cache").rglob("*.header")
    entry.write_bytes(entry.read_bytes().replace(b" 3", b" 4"))
    assert [read(), read()] == ["3 True", "3 False"]


def test_without_a_writable_cache(lib, header, monkeypatch):
    monkeypatch.setenv("PYRTMOD_CACHE_DIR", str(header / "below a file"))
    assert load_module(lib("basics"), header=header).c.ANSWER == 42


@pytest.mark.parametrize("options", [{}, {"isolated": True}, {"portable": True}])
def test_pickles_need_no_header(lib, header, options):
    module = load_module(lib("basics"), header=header, **options)
    module.define("int echo_i32(int);")
    module.declare("state echo_u32(state)")
    data = pickle.dumps((module, module.c, module.c.sum_of_two))
    header.unlink()
    arrived, c, function = pickle.loads(data)
    assert (arrived["echo_u32"](c.ON), c.echo_i32(c.ANSWER), function(1, 2)) == (42, 42, 3)
    assert arrived.c.midpoint(c.point(2), c.point(4)).x == 3
    with pytest.raises(LoadError, match="types and constants of"):
        pickle.loads(data.replace(b"-bit)", b"-BIT)"))


def test_reloading_reads_the_header_again(lib, tmp_path):
    path, header = lib("plugin"), tmp_path / "plugin.h"
    header.write_text("#define EXPECTED 1")
    module = load_module(path, header=header, reloadable=True)
    module.define("int undescribed(void);")
    replace(path, lib("plugin_v2"))
    header.write_text("#define EXPECTED 2")
    c = module.reload().c
    assert (c.EXPECTED, c.version(), c.undescribed(), module.c.EXPECTED) == (2, 2, 200, 1)


@pytest.mark.unloads
def test_names_keep_the_library_until_dropped_or_closed(lib, header):
    path = lib("plugin")
    module = load_module(path)
    module.define("int twice(int);\n#define FOUR_TIMES(x) twice(twice(x))")
    gc.disable()
    try:
        c = module.c
        del module
        assert c.FOUR_TIMES(1) == 4
        del c
        assert not is_mapped(path)
    finally:
        gc.enable()
    with load_module(lib("basics"), header=header) as module:
        c = module.c
        c.add(1, 2)
    for name in ("add", "a_variable"):
        with pytest.raises(pyrtmod.ClosedError):
            getattr(c, name)


@pytest.mark.linux
@pytest.mark.parametrize(
    "expression",
    [
        "_Alignof(wide)",
        "_Alignof(narrow)",
        "__alignof__(const again)",
        "_Alignof(narrow[3])",
        "_Alignof(wide *)",
        "_Alignof(int __attribute__((aligned(16))))",
        "_Alignof(_Atomic struct pair)",
        "sizeof(struct like_wide)",
    ],
)
def test_the_alignment_of_a_type_name_is_the_compilers(cc, expression):
    text = f"""
        typedef int wide __attribute__((aligned(32))), narrow __attribute__((aligned(2)));
        typedef wide again;
        struct pair {{ int x, y; }};
        struct like_wide {{ char c; _Alignas(wide) char d; }};
        enum {{ OURS = {expression} }};
    """
    module = load_module(cc(text + "int theirs(void) { return OURS; }"))
    module.define(text)
    assert module.c.OURS == module.declare("int theirs(void)")()


def test_an_enum_with_a_type_needs_no_body(basics):
    basics.define("enum small : char; struct two { enum small a, b; }; enum big : long long;")
    basics.define("enum { SMALL = sizeof(enum small), BIG = sizeof(enum big) };")
    assert (basics.c.SMALL, basics.c.BIG, ctypes.sizeof(basics.type("struct two"))) == (1, 8, 2)
    basics.define("enum small : char { LATE = 3 }; enum small : char;")
    assert basics.c.LATE == 3 and ctypes.sizeof(basics.type("enum small")) == 1
    for other in ("enum big : int;", "enum big : int { A };", "enum small : char { B };"):
        with pytest.raises(ValueError, match="defined differently"):
            basics.define(other)


def test_a_header_in_the_working_directory_gets_a_hint(lib, header, monkeypatch):
    with pytest.raises(NotFoundError, match="name its folder in include_dirs"):
        load_module(lib("basics"), header="basics.h")
    monkeypatch.chdir(header.parent)
    with pytest.raises(NotFoundError, match=r"never searched; write \./basics\.h"):
        load_module(lib("basics"), header="basics.h")
