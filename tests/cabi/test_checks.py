"""What a header says about a call is checked: nonnull, formats, lengths, sentinels and errno."""

import ctypes
import errno
import os
import zlib

import numpy as np
import pytest

import pyrtmod

pytestmark = pytest.mark.linux

HEADER = """
#include <stddef.h>
int first(const int *p, const int *optional) __attribute__((nonnull(1)));
int say(char *out, const char *form, ...) __attribute__((format(printf, 2, 3)));
int get_field(int tag, ...);
int set_option(int tag, ...), widget_call(int tag, ...);
size_t put(const char *key, const char *value, size_t value_len), pack(const char *src, char *dst, int srcSize);
int seal(const unsigned char *m, size_t mlen, const unsigned char *key), squeeze(void *dst, size_t dstCapacity);
int compile(const unsigned char *pattern, size_t length);
void aes_cfb1_encrypt(unsigned char *out, size_t length), drain(void *to, int size, void (*copy)(void *, int));
int count_words(const char *first, ...) __attribute__((sentinel));
double corner(double a[2][3]);
size_t where(const char *text, size_t len);
size_t span(const char *begin, const char *end);
int by_mode(const char *text, int mode);
int fails(void);
void set_data(void *data, int flags);
void with_callback(void (*f)(void), void *data, int count);
void *my_realloc(void *p, size_t size);
void copy_to(void *context, size_t len, char *out);
void fill(unsigned char *key, unsigned key_len);
void queue_push_nth(void *data, int n), grab(void *opaque, size_t size);
typedef struct { unsigned char *next; } stream;
"""
BODIES = r"""
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#define START(last) va_list rest; va_start(rest, last)
int first(const int *p, const int *optional) { return *p; }
int say(char *out, const char *form, ...) { START(form); return vsprintf(out, form, rest); }
int get_field(int tag, ...) { START(tag); *va_arg(rest, unsigned *) = 640; return 1; }
int set_option(int tag, ...) { START(tag); return va_arg(rest, long); }
int widget_call(int tag, ...) { START(tag); return va_arg(rest, int); }
size_t put(const char *key, const char *value, size_t value_len) { return strlen(key); }
size_t pack(const char *src, char *dst, int srcSize) { return (size_t)src; }
int seal(const unsigned char *m, size_t mlen, const unsigned char *key) { return mlen; }
void aes_cfb1_encrypt(unsigned char *out, size_t length) {}
void drain(void *to, int size, void (*copy)(void *, int)) {}
int squeeze(void *dst, size_t dstCapacity) { return dstCapacity; }
int compile(const unsigned char *pattern, size_t length) { return length == -1 ? strlen(pattern) : length; }
int count_words(const char *word, ...) { START(word); int n = 0; for (; word; n++) word = va_arg(rest, char *); return n; }
double corner(double a[2][3]) { return a[0][2]; }
size_t where(const char *text, size_t len) { return (size_t)text; }
size_t span(const char *begin, const char *end) { return end - begin; }
int by_mode(const char *text, int mode) { return strlen(text); }
int fails(void) { errno = EDOM; return -1; }
void set_data(void *data, int flags) {}
void with_callback(void (*f)(void), void *data, int count) {}
void *my_realloc(void *p, size_t size) { return 0; }
void copy_to(void *context, size_t len, char *out) {}
void fill(unsigned char *key, unsigned key_len) {}
void queue_push_nth(void *data, int n) {}
void grab(void *opaque, size_t size) {}
"""


@pytest.fixture(scope="module")
def libc():
    return pyrtmod.load_module("c")


def test_nonnull(own, libc):
    strlen = libc.declare("size_t strlen(const char *)")
    value = ctypes.pointer(ctypes.c_int(3))
    assert own.c.first(value, None) == own.c.first(ctypes.addressof(value.contents), None) == strlen("abc") == 3
    for null in (None, 0, type(value)(), ctypes.c_void_p()):
        with pytest.raises(ValueError, match=r"first\(\) argument 1 .* NULL"):
            own.c.first(null, None)
    with pytest.raises(ValueError, match="NULL"):
        strlen(None)


@pytest.mark.parametrize(
    ("form", "values", "expected"),
    [
        ("%f %.1Lf %g", (1, 2, np.float32(0.5)), "1.000000 2.0 0.5"),
        ("%x %u %lx %hhd", (-1, 2**32 - 1, 2**64 - 1, 5), "ffffffff 4294967295 ffffffffffffffff 5"),
        ("%zu %lld %d", (2**40, -(2**40), ctypes.c_int(0)), f"{2**40} {-(2**40)} 0"),
        ("%*.*s|%c%c|100%%", (4, 2, "abc", "x", 121), "  ab|xy|100%"),
        ("%2$s %1$d", (1, "two"), "two 1"),
        ("%s %ls", (memoryview(b"abc")[:2], "wide"), "ab wide"),
    ],
)
def test_a_format_decides_the_types(own, libc, form, values, expected):
    out = bytearray(64)
    for _ in range(2):  # the second time, the shape of the call is known
        assert out[: own.c.say(out, form, *values)].decode() == expected
    snprintf = libc.declare("int snprintf(char *, size_t, const char *, ...)")
    assert out[: snprintf(out, 64, form.encode(), *values)].decode() == expected


@pytest.mark.parametrize(
    ("form", "values", "error", "message"),
    [
        ("%s", (5,), TypeError, r"argument 3 \(%s\): expected a pointer"),
        ("%s", (123456789,), TypeError, "expected a pointer"),
        ("%Id %s", (1, 5), TypeError, "expected a pointer"),
        ("%d", (1.5,), TypeError, r"\(%d\): expected an int"),
        ("%d", ("1",), TypeError, "expected an int"),
        ("%d", (2**31,), OverflowError, "out of range"),
        ("%f", ("1",), TypeError, "expected a number"),
        ("%d %s", (1,), TypeError, "asks for 2 arguments, not 1"),
        ("%n", (None,), ValueError, "NULL"),
    ],
)
def test_arguments_that_a_format_refuses(own, form, values, error, message):
    with pytest.raises(error, match=message):
        own.c.say(bytearray(64), form, *values)


def test_a_known_shape_of_call_is_still_checked(own, libc):
    snprintf, out = libc.declare("int snprintf(char *, size_t, const char *, ...)"), bytearray(8)
    width = ctypes.c_uint32()
    for _ in range(2):
        assert snprintf(out, 8, "%d%s", 1, "a") == own.c.count_words("a", "b", None) == 2
        assert own.c.get_field(1, ctypes.pointer(width)) == 1
    with pytest.raises(OverflowError, match=r"\(%d\)"):
        snprintf(out, 8, "%d%s", 2**31, "a")
    with pytest.raises(TypeError, match=r"\(%s\)"):
        snprintf(out, 8, "%s%d", 1, "a")
    with pytest.raises(ValueError, match="room for 8"):
        snprintf(out, 9, "%d%s", 1, "a")
    with pytest.raises(TypeError, match="byref"):
        own.c.get_field(1, type(ctypes.pointer(width))())


def test_scanf(libc):
    sscanf = libc.declare("int sscanf(const char *, const char *, ...)")
    number, real, word = ctypes.c_uint(), ctypes.c_double(), bytearray(4)
    assert sscanf("7 8 2.5 abcdef", "%d %*d %lf %3[^]x]", number, ctypes.byref(real), word) == 3
    assert (number.value, real.value, word) == (7, 2.5, b"abc\0")
    with pytest.raises(TypeError, match=r"\(%f\): expected elements of type float"):
        sscanf("1", "%f", real)
    with pytest.raises(ValueError, match="may write 5 elements, but there is room for 4"):
        sscanf("abcdef", "%4s", word)


def test_a_variable_for_the_dots_needs_byref(own):
    width = ctypes.c_uint32()
    for unset in (width, ctypes.c_char_p(), ctypes.c_double()):
        with pytest.raises(TypeError, match="byref"):
            own.c.get_field(1, unset)
    assert (own.c.get_field(1, ctypes.byref(width)), width.value) == (1, 640)


def test_a_getter_refuses_a_variable_that_was_used_before(own):
    with pytest.raises(TypeError, match=r"byref.*or else 640"):
        own.c.get_field(1, ctypes.c_uint32(640))
    for _ in range(2):
        assert own.c.widget_call(1, ctypes.c_int(640)) == 640
    with pytest.raises(TypeError, match="byref"):
        own.c.widget_call(1, ctypes.c_int())


def test_a_setter_takes_a_ctypes_zero_as_in_ctypes(own, libc):
    assert [own.c.set_option(1, ctypes.c_long(value)) for value in (0, 7, 0)] == [0, 7, 0]
    with open(os.devnull) as file:
        assert libc.declare("int fcntl(int, int, ...)")(file.fileno(), 2, ctypes.c_int(0)) == 0  # F_SETFD
        assert os.get_inheritable(file.fileno())


@pytest.mark.parametrize(
    ("prototype", "arguments"),
    [
        ("void *memset(void *, int, size_t)", (0, 4)),
        ("int sscanf(const char *, const char *, ...)", ("%d", ctypes.c_int())),
        ("int fclose(FILE *)", ()),
    ],
)
def test_cs_own_functions_refuse_null(libc, prototype, arguments):
    with pytest.raises(ValueError, match=r"argument 1 .* NULL"):
        libc.declare(prototype)(None, *arguments)


def test_a_length_that_is_named_for_its_buffer(own):
    assert own.c.seal(b"abc", 3, bytes(32)) == own.c.squeeze(bytearray(3), 3) == 3
    with pytest.raises(ValueError, match="given as 4"):
        own.c.seal(b"abc", 4, bytes(32))
    with pytest.raises(ValueError, match="given as 4"):
        own.c.squeeze(bytearray(3), 4)


def test_the_largest_size_means_up_to_the_nul(own):
    largest = ctypes.c_size_t(-1).value
    assert own.c.compile("abc", largest) == 3
    with pytest.raises(ValueError, match="room for 2"):
        own.c.compile(memoryview(b"abc")[:2], largest)


def test_a_slice_is_not_ended_by_the_length_of_something_else(own, libc, tmp_path):
    whole = bytearray(b"abcdefgh")
    part, out = memoryview(whole)[:5], bytearray(16)
    snprintf = libc.declare("int snprintf(char *out, size_t size, const char *format, ...)")
    for _ in range(2):
        assert own.c.put(part, "xy", 2) == snprintf(out, 4, part) == snprintf(out, 16, "%.7s", part) == 5
    assert own.c.pack(part, out, 5) == own.c.where(whole, 8)
    (file := tmp_path / "a").write_bytes(b"12345")
    path = memoryview(os.fsencode(file) + b"b")[:-1]
    assert libc.declare("int truncate(const char *path, off_t length)")(path, 2) == 0
    assert file.read_bytes() == b"12"


def test_a_sentinel(own):
    assert own.c.count_words("a", "b", None) == own.c.count_words("a", "b", ctypes.c_char_p()) == 2
    with pytest.raises(TypeError, match="needs None to end"):
        own.c.count_words("a", "b")


def test_a_length_that_plainly_follows_its_buffer(own, libc):
    z = pyrtmod.load_module("z")
    crc32 = z.declare("unsigned long crc32(unsigned long crc, const unsigned char *buf, unsigned len)")
    assert crc32(0, b"hi", 2) == crc32(0, "hi", 2) == zlib.crc32(b"hi") and crc32(0, None, 0) == 0
    with pytest.raises(ValueError, match=r"given as 3000.*room for 2 bytes\. If len is not its length.*declare"):
        crc32(0, b"hi", 3000)
    assert z.declare("unsigned long crc32(unsigned long, const unsigned char *buf, unsigned)")(0, b"hi", 3)
    with pytest.raises(ValueError, match="given as 5"):
        own.c.fill(bytearray(4), 5)
    with pytest.raises(ValueError, match="given as 12"):
        libc.declare("size_t fread(void *ptr, size_t size, size_t n, FILE *)")(bytearray(8), 4, 3, None)


def test_an_integer_that_is_no_length(own):
    data = bytearray(1)
    results = own.c.set_data(data, 99), own.c.with_callback(None, data, 99), own.c.my_realloc(data, 99)
    results += own.c.queue_push_nth(data, 99), own.c.grab(data, 99)
    results += own.c.aes_cfb1_encrypt(data, 8), own.c.drain(data, 99, lambda to, size: None)
    assert results == (None,) * 7 and own.c.copy_to(data, 99, bytearray(99)) is None


@pytest.mark.parametrize(
    ("prototype", "arguments"),
    [
        ("void *memset(void *, int, size_t)", (bytearray(4), 0)),
        ("void *memcpy(void *, const void *, size_t)", (bytearray(8), b"abcd")),
        ("void *memmove(void *, const void *, size_t)", (bytearray(4), np.zeros(1))),
        ("char *strncpy(char *, const char *, size_t)", (bytearray(4), "a")),
        ("int memcmp(const void *, const void *, size_t)", (b"abcdefgh", ctypes.c_int())),
    ],
)
def test_cs_own_memory_functions(libc, prototype, arguments):
    function = libc.declare(prototype)
    function(*arguments, 4)
    with pytest.raises(ValueError, match="given as 5, but there is only room for 4 bytes"):
        function(*arguments, 5)


def test_a_slice_as_a_string_ends_where_the_slice_does(own, libc):
    whole = bytearray(b"abcdef")
    strlen, start = libc.declare("size_t strlen(const char *)"), own.c.where(whole, 6)
    for part in (memoryview(b"abcdef")[:3], memoryview(whole)[:3], np.frombuffer(whole, "u1")[:3]):
        assert (
            strlen(part) == own.c.by_mode(part, 1) == libc.declare("size_t strnlen(const char *, size_t)")(part, 9) == 3
        )
    part = memoryview(whole)[:3]
    assert own.c.where(part, 3) == start and own.c.span(part, start + 3) == 3  # these need no copy
    with pytest.raises(ValueError, match="no NUL"):
        strlen.bind(part)
    strlen(memoryview(growing := bytearray(b"abc"))[:2])
    growing.extend(b"no view of it is kept")


def test_rows_are_not_read_transposed(own):
    matrix = np.arange(6.0).reshape(2, 3)
    assert own.c.corner(matrix) == 2
    for columns in (np.asfortranarray(matrix), pyrtmod.from_dlpack(np.asfortranarray(matrix))):
        with pytest.raises(ValueError, match="ascontiguousarray"):
            own.c.corner(columns)


def test_a_read_only_view_in_a_field_follows_its_array(own):
    data = np.zeros(2, "u1")
    frozen = data.view()
    frozen.flags.writeable = False
    streams = [own.c.stream(frozen), own.c.stream(memoryview(data).toreadonly())]
    data[0] = 7
    assert [stream.next[0] for stream in streams] == [7, 7]


def test_errno_is_always_saved(own, libc):
    chdir = libc.declare("int chdir(const char *)")
    for _ in range(2):
        assert (chdir("/no/such/folder"), ctypes.get_errno()) == (-1, errno.ENOENT)
        assert (own.c.fails(), ctypes.get_errno()) == (-1, errno.EDOM)


def test_errcheck(own):
    def check(result, function, arguments):
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), function.__name__)
        return result, arguments

    own.c.fails.errcheck = own.c.by_mode.errcheck = check
    own.define("enum { LATER };")
    assert [own.c.by_mode("ab", 0) for _ in range(2)] == [own.c.by_mode.bind("ab", 0)()] * 2 == [(2, ("ab", 0))] * 2
    with pytest.raises(OSError, match="fails"):
        own.c.fails()
    own.c.by_mode.errcheck = lambda result, function, arguments: arguments
    assert own.c.by_mode("ab", 0) == 2
    del own.c.fails.errcheck
    assert own.c.fails() == -1


def test_argtypes_and_restype_must_agree(own):
    where = own.c.where
    where.argtypes, where.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_size_t
    for argtypes in (
        [ctypes.c_char_p],
        [ctypes.c_char_p, ctypes.c_int],
        [ctypes.POINTER(ctypes.c_int), ctypes.c_size_t],
    ):
        with pytest.raises(TypeError, match="argtypes disagrees with the prototype of where"):
            where.argtypes = argtypes
    for restype in (ctypes.c_double, ctypes.c_char_p, ctypes.c_int, None):
        with pytest.raises(TypeError, match="restype disagrees"):
            where.restype = restype
    own.c.grab.restype, own.c.my_realloc.restype = None, ctypes.c_void_p
    with pytest.raises(TypeError, match="restype disagrees"):
        own.c.my_realloc.restype = ctypes.POINTER(ctypes.c_int)


def test_a_handle_as_a_string_is_checked_at_every_call(libc):
    strlen = libc.declare("size_t strlen(const char *)")
    with libc.declare("void *calloc(size_t, size_t)", release="free")(1, 4) as memory:
        assert strlen(memory) == strlen(memory) == 0
        memory.write(b"abcd")
        with pytest.raises(ValueError, match="no NUL"):
            strlen(memory)
