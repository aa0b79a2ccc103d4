"""Inline functions, macros and variables that only C text has. test_translate_gcc.py compares arithmetic."""

import ctypes
import errno
import inspect
import pickle
import pydoc
import threading

import numpy as np
import pytest

import pyrtmod
from pyrtmod import Handle, NotFoundError, load_module
from pyrtmod.cabi.definitions import Definitions

TYPES = """
#include <stddef.h>
#include <stdint.h>
typedef struct { int x; double y; } point;
typedef struct node { struct node *next; const char *name; unsigned kind : 3; short data[3]; } node;
int add(int, int);
void shift(point *);
point midpoint(point, point);
size_t length(const char *);
void *box_new(int);
void box_free(void *);
int boxes_alive(void);
extern int a_variable;
"""


@pytest.fixture
def given(basics):
    """Defines C text after TYPES, and gives the names."""

    def define(text):
        basics.define(TYPES + text)
        return basics.c

    return define


# Functions


def test_an_inline_function_is_checked_like_any_other(given):
    c = given("static inline short scale(short x, float by) { return add(x, x) * by; }")
    for _ in range(2):  # the second time on its fast path
        assert c.scale(3, 1.5) == 9
        with pytest.raises(OverflowError, match=r"scale\(\) argument 1"):
            c.scale(1 << 20, 1.0)
        with pytest.raises(TypeError):
            c.scale(1)
    assert list(inspect.signature(c.scale).parameters) == ["x", "by"]
    assert c.scale.bind(2, 2)() == 8 and isinstance(c.scale, pyrtmod.Function)


def test_pointers_and_structures(given):
    c = given("""
        static inline point moved(point p, int by) { p.x += by; shift(&p); return midpoint(p, p); }
        static inline node *last(node *n) { while (n->next) n = n->next; return n; }
        static inline const char *name_of(const node *n) { return n->name ? n->name : "none"; }
        static inline double total(const double *v, size_t n) { double s = 0; while (n--) s += *v++; return s; }
        static inline _Bool is_odd(const node *n) { return n->kind & 1; }
    """)
    start, tail = c.point(1, 2), c.node(name="tail", kind=5)
    head = c.node(next=ctypes.pointer(tail))
    for _ in range(2):
        assert c.moved(start, 3).x == 5 and start.x == 1
        assert c.last(head) == ctypes.pointer(tail) and c.last(c.last(head)).kind == 5
        assert (c.name_of(head), c.name_of(tail), c.is_odd(tail)) == (b"none", b"tail", True)
        assert c.total(np.arange(4.0), 4) == c.total([1, 2, 3], 3) == 6
    with pytest.raises(TypeError, match="node"):
        c.last(start)


def test_a_macro_that_checks_for_null_takes_none(given):
    c = given("""
        #define IS_FIVE(n) ((n) && (n)->kind == 5)
        #define IS_LAST(n) (!(n) || !(n)->next)
        #define KIND(n) ((n) != NULL ? (n)->kind : -1)
        #define NAME(n) (NULL == (n) ? "none" : (n)->name)
        #define CLEAR(n) do { if (n) { (n)->kind = 0; } } while (0)
        #define UNCHECKED(n) ((n)->kind)
    """)
    five = c.node(kind=5, name="five")
    for _ in range(2):
        assert (c.IS_FIVE(None), c.IS_LAST(None), c.KIND(None), c.NAME(None), c.CLEAR(None)) == (
            0,
            1,
            -1,
            b"none",
            None,
        )
        assert (c.IS_FIVE(five), c.KIND(five), c.NAME(five)) == (1, 5, b"five")
    with pytest.raises(TypeError, match="dereferences argument 1, which is NULL"):
        c.UNCHECKED(None)


def test_mistakes_raise(given):
    c = given("""
        static inline int far(const int *p) { return p[100000]; }
        static inline void clear(node *n) { n->next->data[2] = 0; }
        static inline int divide(int a, int b) { return a / b + a % b; }
        static inline int run(int (*f)(void)) { return f(); }
        static inline int silent(int x) { if (x) return 1; }
        static inline int whole(double x) { return x; }
    """)
    for call in (lambda: c.far(None), lambda: c.clear(c.node()), lambda: c.run(None)):
        with pytest.raises(ValueError, match="NULL"):
            call()
    with pytest.raises(ZeroDivisionError):
        c.divide(1, 0)
    with pytest.raises(RuntimeError, match="without a `return`"):
        c.silent(0)
    with pytest.raises(OverflowError):
        c.whole(1e10)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('__asm__ volatile ("nop"); return 1;', "inline assembly"),
        ("return __builtin_ia32_rdtsc();", "__builtin_ia32_rdtsc"),
        ("return _mm_popcnt_u32(x);", "_mm_popcnt_u32"),
        pytest.param("long double y = x; return y / 3;", "long double", marks=pytest.mark.linux),
        ("int v[x]; v[0] = 1; return v[0];", "variable length"),
        ("int absent(void); return absent();", "absent"),
        ("static _Atomic int n; return n++;", "_Atomic"),
        ("int y __attribute__((cleanup(box_free))) = 0; return y;", "cleanup"),
        ("return broken();", "inline assembly"),
    ],
)
def test_what_is_not_covered_is_refused_by_name(given, body, reason):
    c = given(f'static int broken(void) {{ asm("nop"); return 0; }}\nstatic int f(int x) {{ {body} }}')
    with pytest.raises(NotFoundError, match=rf"<define>:15: f\(\).*{reason}"):
        c.f  # noqa: B018
    assert c.add(1, 2) == 3


def test_a_branch_that_is_never_taken_may_hold_anything(given):
    c = given('static int f(int x) { if (sizeof x > 4) asm("nop"); return __builtin_constant_p(x) ? 1 / 0 : x; }')
    assert c.f(2) == 2


def test_recursion_and_jumps_back(given):
    c = given("""
        static int is_odd(unsigned);
        static int is_even(unsigned n) { return n ? is_odd(n - 1) : 1; }
        static int is_odd(unsigned n) { return n && is_even(n - 1); }
        static int steps(int n) { int count = 0; again: if (n > 1) { n = n % 2 ? 3 * n + 1 : n / 2; count++; goto again; } return count; }
        static unsigned long long high(unsigned long long a) { unsigned __int128 p = (unsigned __int128)a * a; return p >> 64; }
    """)
    assert (c.is_even(10), c.is_odd(10), c.steps(27), c.high(1 << 63)) == (1, 0, 111, 1 << 62)


def test_memory_on_the_stack_and_exact_long_doubles(given):
    c = given("""
        static int sum(int n) { int *v = __builtin_alloca(n * sizeof *v), s = 0; for (int i = 0; i < n; i++) s += v[i] = i; return s; }
        static int aligned(void) { _Alignas(64) char a; return (size_t)&a % 64; }
        static int less(long long a, double b) { long double x = a, y = b; return x < y; }
    """)
    assert (c.sum(100), c.aligned(), c.less(1, 1.5)) == (4950, 0, 1)


def test_variables_and_tables(given, basics):
    c = given("""
        int hits = 2, zero;
        static const char *const names[] = { [2] = "two", [0] = "zero" };
        static const point corners[2] = { { 1, 2 }, { .y = 4 } };
        static node ring = { &ring, "ring" };
        static const char greeting[] = "hi";
        static int hit(void) { static int step; hits += ++step; return hits + a_variable * 0; }
        #define COUNT (sizeof names / sizeof *names)
    """)
    assert (c.hit(), c.hits, c.zero, c.COUNT, c.greeting) == (3, 3, 0, 3, b"hi")
    c.hits = 10
    basics.define("enum { LATER };")
    assert c.hit() == 12
    assert list(c.names) == [b"zero", None, b"two"] and c.corners[1].y == 4 and c.ring.next.next.name == b"ring"
    with pytest.raises(TypeError, match="const"):
        c.corners[0].x = 5


def test_a_static_variable_starts_with_a_constant(given):
    c = given("void crash(void); static int a = (crash(), 1), b = *(int *)8192, d = ({ for (;;); 1; });")
    assert not {"a", "b", "d"} & set(dir(c))
    with pytest.raises(NotFoundError, match="not a constant"):
        c.a  # noqa: B018


def test_the_librarys_own_function_comes_first(given):
    assert given("inline int add(int a, int b) { return -1; }").add(1, 2) == 3


def test_a_translated_function_is_a_function_pointer(lib):
    libc = load_module("msvcrt" if lib("basics").suffix == ".dll" else "c")
    libc.define("""
        void qsort(void *, size_t, size_t, int (*)(const void *, const void *));
        static int descending(const void *a, const void *b) { return *(const int *)b - *(const int *)a; }
        static int null(const void *a, const void *b) { return *(int *)0; }
        static void sort(int *v, int n) { qsort(v, n, sizeof *v, descending); }
        static int apply(int (*f)(int), int x) { return f(f(x)); }
    """)
    c, first, second = libc.c, np.arange(4, dtype="i4"), np.arange(4, dtype="i4")
    c.qsort(first, 4, 4, c.descending)
    c.sort(second, 4)
    assert list(first) == list(second) == [3, 2, 1, 0] and c.apply(lambda x: x * 3, 2) == 18
    with pytest.raises(ValueError, match="NULL"):
        c.qsort(first, 4, 4, c.null)
    with pytest.raises(ZeroDivisionError):
        c.apply(lambda x: x // 0, 1)


def test_an_inline_function_can_make_and_release_a_handle(given, basics):
    c = given("static void *make(int n) { return box_new(n); } static void drop(void *p) { box_free(p); }")
    box = basics.declare("make", release="drop")(1)
    assert isinstance(box, Handle) and c.boxes_alive() == 1
    c.drop(box)  # by hand, and so not a second time
    basics.define("#define DROP(p) box_free(p)")
    box = basics.declare("make", release="DROP")(1)
    assert c.boxes_alive() == 1
    del box
    assert c.boxes_alive() == 0


@pytest.mark.linux
@pytest.mark.glibc
@pytest.mark.toolchain
def test_atomics_are_atomic(cc):
    spin = "void spin(long *n, int times) { while (times--) __atomic_add_fetch(n, 1, __ATOMIC_RELAXED); }"
    module = load_module(cc(spin))
    module.define("""
        #include <stdatomic.h>
        void spin(long *, int);
        static void count(long *n) {
            __sync_fetch_and_add(n, 1);
            long seen = atomic_load(n);
            while (!atomic_compare_exchange_weak(n, &seen, seen + 1));
        }
        #define SWAP(p, old, new) __sync_val_compare_and_swap(p, old, new)
    """)
    number = ctypes.c_long()
    rival = threading.Thread(target=module.c.spin, args=(number, 3_000_000))
    rival.start()
    for _ in range(2000):
        module.c.count(number)
    rival.join()
    assert module.c.SWAP(ctypes.pointer(number), 3_004_000, -1) == 3_004_000 and number.value == -1


def test_text_stays_text(given, tmp_path):
    text = f"""'); open({str(tmp_path / "made")!r}, 'w') #\n{{0}}"""
    literal = text.replace("\\", "\\\\").replace("\n", "\\n")
    c = given(f"""
        static const char *lambda(int import, int None, int $v0) {{ int exec = import + None; goto raise; raise: return "{literal}"; }}
        #define SAME(class) (class)
    """)
    assert getattr(c, "lambda")(1, 2, 3) == text.encode() and c.SAME(text) == text and not (tmp_path / "made").exists()


# Macros


@pytest.mark.parametrize(
    ("definition", "arguments", "result"),
    [
        ("(x) ((x) - 2147483649)", [2147483648], -1),
        ("(x) (-(x) < 0)", [2147483648], 1),
        ("(x) ((x) + 1)", [2147483647], -2147483648),
        ("(x) ((x) / 2)", [np.int16(7)], 3),
        ("(c) ((c) - '0' < 10)", ["7"], 1),
        ("(s) (s)[1]", ["ab"], 98),
        ("(s) length((s) + 1)", ["a"], 0),
        ("(T) sizeof(T)", ["double"], 8),
        ("(T) sizeof(T)", [ctypes.c_short], 2),
        ("(s) (sizeof(s) - 1)", ["no type"], 7),
        ("(s) (sizeof(s) - 1)", [b"double"], 6),
        ("(T) ((T)-1)", ["unsigned char"], 255),
        ("(T, x) ((T)(x))", ["short", 65537], 1),
        ("(T) ({ T *p = 0; sizeof *p; })", ["int[3]"], 12),
        ("(T, m) offsetof(T, m)", ["node", "data[1]"], ctypes.sizeof(ctypes.c_void_p) * 2 + (2 if ctypes.sizeof(ctypes.c_long) == 8 else 4) + 2),
        ("(x) #x", ["a + b"], b"a + b"),
        ("(x) x##ULL - 6", [5], 2**64 - 1),
        ("(name) name##_variable", ["a"], 7),
        ('(s) length("<" s ">")', ['a"\n'], 5),
        ("(a, op, b) ((a) op (b))", [7, "%", 4], 3),
        ("(x) ((x) ? 0 : length(#x))", [0], 1),
        ("(n) sizeof(char[n])", [5], 5),
        ("(first, ...) add(first, ## __VA_ARGS__)", [1, 2], 3),
        ('(x) _Generic(x, int: "int", double: "double")', [1.0], b"double"),
        ("(T) T *", ["char"], ctypes.c_char_p),
        ("(x)", [1], None),
    ],
)  # fmt: skip
def test_what_an_argument_can_be(given, definition, arguments, result):
    macro = given(f"#define M{definition}").M
    assert macro(*arguments) == result and macro(*arguments) == result


def test_text_for_a_value_is_never_read_as_c(given):
    c = given("void crash(void);\n#define HALF(x) ((x) / 2)\n#define X_OF(p, m) (p)->m\n#define ADD(x) x##d(1, 2)")
    for call in (
        lambda: c.HALF("a_variable"),
        lambda: c.X_OF(c.point(), "x + (crash(), 1)"),
        lambda: c.ADD("crash(), ad"),
    ):
        with pytest.raises(TypeError, match="cannot take"):
            call()
    assert c.ADD("ad") == 3


def test_one_macro_meets_many_types(given):
    c = given("#define HALF(x) ((x) / 2)\n#define SIZE(x) sizeof(x)")
    assert [c.HALF(x) for x in (7, -7, 7.0, 1 << 40, 7, ctypes.c_uint(-2), True)] == [
        3,
        -3,
        3.5,
        1 << 39,
        3,
        2**31 - 1,
        0,
    ]
    assert [c.SIZE(x) for x in (1, 1 << 40, 1, "short", "char", "abc", c.point(), c.point)] == [
        4,
        8,
        4,
        2,
        1,
        4,
        16,
        16,
    ]
    with pytest.raises(TypeError, match=r"HALF\(\) cannot take \(point\): <define>:14"):
        c.HALF(c.point())


def test_statements_and_assignments(given):
    c = given("""
        #define SWAP(a, b) do { __typeof__(a) t = a; a = b; b = t; } while (0)
        #define PUSH(head, n) { (n)->next = (head); (head) = (n); }
        #define PUT16(p, v) (((uint8_t *)(p))[0] = (v) >> 8, ((uint8_t *)(p))[1] = (v), (void)0)
        #define FIRST(list) (*(list)->next)
    """)
    a, b, head, first, data = ctypes.c_double(1), ctypes.c_double(2), ctypes.POINTER(c.node)(), c.node(), bytearray(2)
    assert c.SWAP(a, b) is None and (a.value, b.value) == (2, 1)
    with pytest.raises(TypeError, match="must be a ctypes object"):
        c.SWAP(1, 2)
    c.PUSH(head, first)
    c.PUSH(head, second := c.node())
    c.FIRST(head).kind = 3
    assert first.kind == 3 and second.next == ctypes.pointer(first)
    c.PUT16(data, 0x1234)
    assert data == b"\x12\x34"
    with pytest.raises(IndexError):
        c.PUT16(bytearray(1), 1)
    with pytest.raises(TypeError, match="read-only"):
        c.PUT16(b"ab", 1)


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        ("(x) if (!(x)) return", "returns from the function"),
        ("(n) for (int i = 0; i < n; i++)", "needs a body"),
        ("(name) int name(void);", "only declares"),
        ("(x) (context + (x))", "context, which is not declared"),
        ('() __asm__("nop")', "inline assembly"),
        ("(x) { (x) +", "only a part"),
        (" (__LINE__ + 1)", "depends on the file and line"),
    ],
)
def test_a_macro_that_cannot_be_called_says_why(given, definition, reason):
    with pytest.raises(NotFoundError, match=f"<define>:14: .*{reason}"):
        given(f"#define M{definition}").M  # noqa: B018


def test_memory_that_a_macro_makes_for_its_user_outlasts_it(given, basics):
    c = given("""
        #define MAKE(pp) do { *(pp) = __builtin_alloca(600); __builtin_memset(*(pp), 7, 600); } while (0)
        #define NAME(n) ((n)->name = (char[600]){ "kept" })
        #define ZERO(p, n) __builtin_memset(p, 0, n)
    """)
    first, second, node = basics.type("unsigned char *")(), basics.type("unsigned char *")(), c.node()
    c.MAKE(ctypes.byref(first)), c.MAKE(second), c.NAME(node)
    others = [ctypes.create_string_buffer(b"x" * size) for size in range(590, 630)]
    assert first[:600] == second[:600] == [7] * 600 and node.name == b"kept" and others
    with pytest.raises(IndexError):
        c.ZERO(bytearray(4), 1 << 26)
    with pytest.raises(TypeError, match="read-only"):
        c.ZERO(b"four", 4)


def test_a_macro_hides_an_inline_function_of_its_name(given):
    c = given("static int x_of(point *p) { return p->x; }\n#define x_of(p) x_of((point *)(p))")
    assert c.x_of(ctypes.pointer(ctypes.c_int(4))) == 4


def test_a_macro_keeps_what_declare_added(given, basics):
    c = given("#define NEW() box_new(1)\n#define NEW_POINT() ((point *)box_new(1))")
    basics.declare("box_new", release="box_free")
    box, point = c.NEW(), c.NEW_POINT()
    assert isinstance(box, Handle) and isinstance(point, basics.type("point *")) and c.boxes_alive() == 2
    del box, point
    assert c.boxes_alive() == 0


def test_macros_without_parameters(given, basics):
    c = given("""
        struct tag;
        #define NEXT (a_variable = add(a_variable, 1))
        #define VALUE a_variable + 0
        #define ALIAS (*&a_variable)
        #define TAGGED ((const struct tag *)"a{sv}")
        #define PREFIX 2L, 16L
        #define WHOLE PREFIX, 1L
        #define SCRATCH ((char[8]){ "tmp" })
    """)
    assert "NEXT" in dir(c) and "NEXT" in pydoc.render_doc(c) and c.VALUE == 7
    assert (c.NEXT, c.NEXT, c.VALUE, c.WHOLE, c.SCRATCH) == (8, 9, 9, (2, 16, 1), b"tmp")
    c.ALIAS = 1
    assert c.a_variable == 1
    assert isinstance(c.TAGGED, basics.type("const struct tag *")) and ctypes.string_at(c.TAGGED) == b"a{sv}"
    with pytest.raises(AttributeError, match="VALUE"):
        c.VALUE = 1


@pytest.mark.linux
@pytest.mark.toolchain
def test_errno_and_other_macros_of_the_c_library():
    c = load_module("c", header=["errno.h", "unistd.h", "ctype.h", "sys/select.h", "pthread.h", "math.h"]).c
    assert c.close(-1) == -1 and c.errno == errno.EBADF
    c.errno = 0
    assert c.errno == ctypes.get_errno() == 0
    files = c.fd_set()
    c.FD_SET(70, files)
    assert c.FD_ISSET(70, files) and not c.FD_ISSET(6, files)
    c.FD_ZERO(files)
    assert not any(bytes(files)) and c.isnan(c.NAN) and c.fpclassify(1e-310) == c.FP_SUBNORMAL
    assert c.pthread_mutex_trylock(c.pthread_mutex_t(c.PTHREAD_MUTEX_INITIALIZER)) == 0


def test_initializers(given):
    c = given("""
        #define NODE_INIT { .name = "fresh", 5, { 1, [2] = 3 } }
        #define POINT(x) { (x), (x) / 2.0 }
        typedef struct { point corner; short sides[2]; } shape;
    """)
    node, shape = c.node(c.NODE_INIT), c.shape(corner=c.POINT(3))
    assert (node.name, node.kind, list(node.data), shape.corner.y) == (b"fresh", 5, [1, 0, 3], 1.5)
    shape.sides = c.POINT(4)
    assert list(shape.sides) == [4, 2] and c.midpoint(c.POINT(2), c.POINT(4)).x == 3
    with pytest.raises(TypeError, match="NODE_INIT cannot initialize a point"):
        c.point(c.NODE_INIT)


# Elsewhere


@pytest.mark.parametrize("isolated", [False, True])
def test_translated_code_travels(lib, isolated):
    module = load_module(lib("basics"), isolated=isolated)
    module.define(TYPES + """
        static inline int twice(int x) { return add(x, x); }
        static inline int count(void) { static int n; return ++n; }
        #define FOUR_TIMES(x) twice(twice(x))
        #define PEEK (*&a_variable + twice(1))
    """)  # fmt: skip
    for c in (module.c, pickle.loads(pickle.dumps(module.c))):
        assert (c.twice(2), c.FOUR_TIMES(2), c.PEEK, c.count(), c.count()) == (4, 8, 9, 1, 2)
    assert pickle.loads(pickle.dumps(module.c.twice))(4) == 8


def test_a_body_that_version_1_did_not_keep_is_not_taken_for_an_empty_one(basics):
    basics.define("static inline void nothing(void) { }")
    assert basics.c.nothing() is None
    basics.adopt(Definitions.from_stored(basics.scope.definitions.stored() | {"format": 1}, "it", ""))
    assert not hasattr(basics.c, "nothing")


def test_help_shows_the_headers_comment(lib, tmp_path):
    (header := tmp_path / "commented.h").write_bytes(
        b"#define API\r\n/**\r\n * Adds two numbers.\r\n *\r\n *     add(1, 2)\r\n */\r\nAPI\r\nint add(int, int);\r\n"
        b"int boxes_alive(void); /* How many there are. */\r\nvoid crash(void);\r\n"
        b"// Twice\r\n// over.\r\n#define TWICE(x) add(x, x)\r\n/// One, inline.\r\nstatic int one(void) { return 1; }\r\n"
        b"\r\nvoid shift(void *);\r\n/*\r\n  Follows, as in zlib.\r\n*/\r\n\r\nint process_id(void);\r\n"
        b"/** A place. */\r\ntypedef struct { int x; } place;\r\n"
    )
    c = load_module(lib("basics"), header=header).c
    assert inspect.getdoc(c.add).endswith("\n\nAdds two numbers.\n\n    add(1, 2)")
    assert "How many" in pydoc.render_doc(c.boxes_alive) and "How many" not in pydoc.render_doc(c.crash)
    assert "Twice\n    over." in pydoc.render_doc(c.TWICE) and "One, inline." in pydoc.render_doc(c.one)
    assert "Follows" in pydoc.render_doc(c.shift) and "Follows" not in pydoc.render_doc(c.process_id)
    assert "A place." in pydoc.render_doc(c.place)


def test_a_pointer_stands_for_its_own_address_only_to_be_filled(given, basics):
    c = given("""
        struct hidden;
        #define NEXT(p) ((p) + 1)
        #define FIRST(p) ((p)[0])
    """)
    for macro in (c.NEXT, c.FIRST):
        with pytest.raises(TypeError, match="hidden"):
            macro(basics.cast("struct hidden *", 8192))
