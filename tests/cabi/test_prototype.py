import ctypes
import tracemalloc

import pytest

from pyrtmod.cabi.ffi.declaration import Declaration, GivenTypes
from pyrtmod.cabi.prototype import parse_prototype
from pyrtmod.cabi.scope import Scope
from pyrtmod.cabi.types.pointers import Pointer

TYPES = {
    "uLong": "unsigned long",
    "Bytef": "Byte",
    "Byte": ctypes.c_ubyte,
    "WINAPI": "",
    "handler": "void (*)(int)",
    "loop": "loop *",
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("int f()", "int (*)(void)"),
        ("int f(va_list, ...)", "int (*)(va_list *, ...)"),
        ("\ufeffextern int\r\nf(void); // note", "int (*)(void)"),
        ("#include <x.h>\nlong unsigned int f(signed, unsigned)", "unsigned long (*)(int, unsigned int)"),
        ("long long int f(short int a, signed char b)", "long long (*)(short, signed char)"),
        ("_Bool f(long double, uint_least8_t)", "_Bool (*)(long double, uint_least8_t)"),
        ("char *f(char const *restrict s /* in */, char *const *v)", "char *(*)(const char *, char *const *)"),
        ("void f(double x[], const int y[2][3], int (*z)[4])", "void (*)(double *, const int (*)[3], int (*)[4])"),
        ("void *f(void d[restrict .n], const void *_Nullable s)", "void *(*)(void *, const void *)"),
        ("void f(size_t n; char b[n], size_t n)", "void (*)(char *, size_t)"),
        ("struct foo *f(FILE *, enum mode m)", "struct foo *(*)(FILE *, enum mode)"),
        (
            "void f(int (*c)(const void [.n], void *), int g(int))",
            "void (*)(int (*)(const void *, void *), int (*)(int))",
        ),
        ("void (*f(int, void (*)(int)))(int)", "void (*(*)(int, void (*)(int)))(int)"),
        ('[[noreturn]] extern "C" void (f)(int) __THROW __nonnull ((1))', "void (*)(int)"),
        ("ZEXTERN uLong ZEXPORT f(const Bytef *b)", "unsigned long (*)(const unsigned char *)"),
        ("int\u00a0f(\u2003int\u200b x,\\\n long \\ \r\n y)", "int (*)(int, long)"),
        ('__attribute__((deprecated("see https://example.org/*"))) int f(int)', "int (*)(int)"),
        ("unsigned __int64 f(__int16, unsigned __int8)", "unsigned long long (*)(short, unsigned char)"),
        ("SQLITE_API int WINAPI f(handler)", "int (*)(void (*)(int))"),
    ],
)
def test_as_pasted(text, expected):
    name, _, signature = parse_prototype(text, Scope(), GivenTypes(TYPES))
    assert (name, str(Pointer(signature))) == ("f", expected)


@pytest.mark.parametrize(
    ("text", "token", "message"),
    [
        ("int f(..., int)", ",", "expected ')'"),
        ("struct s {int x;} f(void)", "{", "define()"),
        ("int f(int,\n\tdoubel x)", "doubel", "did you mean 'double'"),
        ("int f(sqlite3 *db)", "sqlite3", "types={'sqlite3': 'struct sqlite3'}"),
        ("int f(struct tm t)", "struct", "passed by value"),
        ("int f(__int128)", "__int128", "128-bit"),
        ("int f(int &x)", "&", "references"),
        ("int f(short long)", "short", "not a C type"),
        ("int f(int, void)", "void", "only parameter"),
        ("int f(int a b)", "b", "expected ','"),
        ("int f(int); int g(int)", "int", "one function at a time"),
        ("double pow(double x; double y)", ";", "expected ','"),
        ("double pow(double; double)", ";", "expected ','"),
        ("cos(double)", "cos", "result type"),
    ],
)
def test_errors_point_at_the_token(text, token, message):
    with pytest.raises(ValueError) as caught:
        Declaration(Scope(), text)
    said, line, marker = str(caught.value).split("\n")
    assert message in said and line[marker.index("^") : len(marker)] == token


@pytest.mark.parametrize(
    "text",
    ["", "int x", "int f(loop)", "int f(" + "int (*)(" * 500, "int " + "*" * 99 + "f()", "x" * 99_999],
    ids=lambda text: text[:20],
)
def test_limits(text):
    with pytest.raises(ValueError):
        Declaration(Scope(), text, TYPES)


def test_a_declaration_keeps_only_the_types_that_it_used():
    scope = Scope()
    declaration = Declaration(scope, "int WINAPI f(const Bytef *)", TYPES)
    assert set(declaration.types) == {"WINAPI", "Bytef", "Byte"}
    assert Declaration.from_record(scope, declaration.record()).label(0) == declaration.label(0)
    with pytest.raises(ValueError, match="unknown type 'Bytef'"):
        Declaration(scope, "int g(Bytef)")


def test_many_declarations_over_many_typedefs_take_little_memory():
    scope, types = Scope(), {f"type{i}": "unsigned long" for i in range(2000)}
    tracemalloc.start()
    try:
        kept = [Declaration(scope, f"type{i} f(type{i + 500} *)", types) for i in range(500)]
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert used < 4000 * len(kept)


def test_text_is_not_a_flag():
    with pytest.raises(TypeError, match="errno must be True or False"):
        Declaration(Scope(), "int f(void)", errno="false")
