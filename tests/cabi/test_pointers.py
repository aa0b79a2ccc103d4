"""Pointers behave as in C: fields, equality, arithmetic, text, casts, views and ownership."""

import ctypes
import gc
import itertools
import pickle
import weakref

import numpy as np
import pytest

import pyrtmod

pytestmark = pytest.mark.linux

HEADER = """
#include <stddef.h>
#include <stdint.h>
typedef struct frame {
    int width; double scale; unsigned flag : 1; int value; char *data; const char *name;
    struct { short x, y; } corner; struct frame *next;
} frame;
#define left corner.x
typedef struct secret secret;
frame *frame_new(void);
const frame *frame_const(void);
int frame_open(frame **out);
int frame_width(const frame *f);
void frame_free(frame *f);
void frame_unref(frame **f);
extern void (*free_hook)(void *);
int frames_alive(void);
secret *secret_new(void);
void secret_free(secret *s);
void two(void *p, int n);
uint8_t *octets(void);
double (*rows(void))[3];
char **words(void);
const char *blob(size_t *size);
const char *blob_as_text(void);
int is_blob(const char *p);
const char *scratch(int letter);
char *big_text(void);
const char *as_const(char *p);
size_t count(const char *text);
void drop(void *p);
void emit(void (*each)(const char *data, int flags), void (*log)(int level, const char *message));
void *reserve(int count, int size) __attribute__((alloc_size(1, 2)));
"""
BODIES = r"""
#include <stdlib.h>
#include <string.h>
static int alive;
static char binary[] = {0, 7, 0, 0, 9, 0, 0, 0};
frame *frame_new(void) { frame *f = calloc(1, sizeof *f); f->data = binary; f->name = "né"; alive++; return f; }
const frame *frame_const(void) { static const frame f = {5}; return &f; }
int frame_open(frame **out) { *out = frame_new(); return 0; }
int frame_width(const frame *f) { return f->width; }
void frame_free(frame *f) { free(f); alive--; }
void frame_unref(frame **f) { if (*f) frame_free(*f); *f = 0; }
void (*free_hook)(void *) = (void (*)(void *))frame_free;
int frames_alive(void) { return alive; }
secret *secret_new(void) { return (secret *)binary; }
void secret_free(secret *s) {}
void two(void *p, int n) {}
uint8_t *octets(void) { static uint8_t all[] = {1, 2, 3, 4, 0}; return all; }
double (*rows(void))[3] { static double all[2][3] = {{1, 2, 3}, {4, 5, 6}}; return all; }
char **words(void) { static char *all[] = {"a\0b", "c", 0}; return all; }
const char *blob(size_t *size) { *size = 3; return "a\0b"; }
static const char text[] = "a\0b";
const char *blob_as_text(void) { return text; }
int is_blob(const char *p) { return p == text; }
const char *scratch(int letter) { static char own[2]; own[0] = letter; return own; }
char *big_text(void) { char *p = calloc(1, 64 << 20); memset(p, 'x', 5000); return p; }
const char *as_const(char *p) { return p; }
size_t count(const char *text) { return strlen(text); }
void drop(void *p) { free(p); }
void emit(void (*each)(const char *, int), void (*log)(int, const char *)) { each("a\0b", 3); log(1, "hi"); }
void *reserve(int count, int size) { return calloc(count, size); }
"""


@pytest.fixture(params=["pointer", "handle"])
def frame(request, own):
    return own.declare("frame_new", release="frame_free" if request.param == "handle" else None)()


def test_fields_through_a_pointer_or_a_handle(own, frame):
    for width in (352, 353):  # the second time, the field is known
        frame.width, frame.scale, frame.flag, frame.corner.y, frame.left = width, 0.5, 1, 4, 3
        assert own.c.frame_width(frame) == frame.width == frame[0].width == width
    assert (frame.scale, frame.flag, frame.corner.x, frame.corner.y, frame.next) == (0.5, 1, 3, 4, None)
    frame[0].value = 9
    assert frame[0].value == 9
    with pytest.raises(OverflowError, match=r"frame\.width"):
        frame.width = 1 << 40
    with pytest.raises(AttributeError, match="did you mean 'width'"):
        frame.widht = 1
    with pytest.raises(AttributeError, match="did you mean 'width'"):
        _ = frame.widht


def test_fields_that_cannot_be_reached(own):
    with pytest.raises(ValueError, match="NULL"):
        _ = own.type("frame *")().width
    with pytest.raises(AttributeError, match="members are not known"):
        own.c.secret_new().width = 1
    with pytest.raises(AttributeError, match="has no field 'value'"):
        own.c.octets().value = 1
    handle = own.declare("frame_new", release="frame_free")()
    with pytest.raises(AttributeError, match=r"handle\[0\]\.value"):
        handle.value = 1
    handle.close()
    with pytest.raises(pyrtmod.ClosedError):
        _ = handle.width


@pytest.mark.parametrize("write", ["p.width = 1", "p[0].width = 1", "p.corner.x = 1", "p[0] = ()"])
def test_const_memory_is_not_written(own, write):
    pointer = own.c.frame_const()
    with pytest.raises(TypeError, match="const"):
        exec(write, {"p": pointer})
    assert pointer.width == 5 and isinstance(pointer[0], own.c.frame)


def test_a_part_keeps_its_handle(own):
    corner = own.declare("frame_new", release="frame_free")().corner
    gc.collect()
    assert (corner.x, own.c.frames_alive()) == (0, 1)
    del corner
    assert own.c.frames_alive() == 0


def test_equality_and_arithmetic(own):
    first, again = own.c.octets(), own.c.octets()
    assert first == again and {first: 1}[again] == 1 and first != first + 1 > first
    assert int(first + 3) == int(first) + 3 and (first + 3) - first == 3 and (first + 3 - 1)[0] == 3
    assert int(own.c.rows() + 1) - int(own.c.rows()) == 24 and list((own.c.rows() + 1)[0]) == [4, 5, 6]
    assert first[:4] == [1, 2, 3, 4] and first == ctypes.c_void_p(int(first))
    with pytest.raises(TypeError, match="size of what"):
        _ = own.c.secret_new() + 1


def test_elements_are_checked(own):
    octets = own.c.octets()
    with pytest.raises(OverflowError, match="element 0: 300 is out of range"):
        octets[0] = 300
    octets[1], octets[2:4] = 20, (30, 40)
    assert own.c.octets()[:4] == [1, 20, 30, 40]


def test_a_char_field_is_a_pointer_that_gives_text(own):
    frame = own.c.frame_new()
    assert ctypes.cast(frame.data, ctypes.POINTER(ctypes.c_int))[:2] == [1792, 9]
    assert ctypes.string_at(frame.data, 2) == frame.data[:2] == b"\0\7"
    assert (bytes(frame.name), frame.name.decode()) == ("né".encode(), "né")
    assert frame.name == "né".encode() != frame.data


def test_a_handle_gives_text_as_its_pointer_does():
    with pyrtmod.load_module("c").declare("char *strdup(const char *)", release="free")("né") as text:
        assert (bytes(text), text.decode(), text == "né".encode(), text == b"other") == (
            "né".encode(),
            "né",
            True,
            False,
        )


def test_types_decide_between_text_and_a_pointer(own):
    size, seen = ctypes.c_size_t(), []
    assert own.c.blob(size)[: size.value] == b"a\0b"
    own.c.emit(lambda data, flags: seen.append(data[:flags]), lambda level, message: seen.append(message))
    assert seen == [b"a\0b", b"hi"] and isinstance(seen[1], bytes)
    for text in (own.c.blob_as_text(), own.c.words()[0]):
        assert text == b"a" and type(pickle.loads(pickle.dumps(text))) is bytes
        assert own.cast("const char *", text)[:3] == pyrtmod.view(text, 3) == b"a\0b"


def test_const_text_is_its_address_only_while_that_holds_it(own):
    c = own.c
    assert c.is_blob(c.blob_as_text()) and not c.is_blob(bytes(c.blob_as_text()))
    first, _ = c.scratch(ord("a")), c.scratch(0)
    assert c.count(first) == 1
    text = c.as_const(allocated := c.big_text())
    c.drop(allocated)  # which unmaps it
    assert c.count(text) == 5000


def test_casts(own):
    octets = own.c.octets()
    assert own.cast("uint16_t *", octets)[0] == 0x0201 == own.cast(own.type("uint16_t *"), int(octets))[0]
    assert own.cast("uintptr_t", octets) == own.cast("void *", octets) == int(octets)
    assert (own.cast("uint8_t", 300), own.cast("int", -2.9), own.cast("_Bool", 0.5)) == (44, -2, True)
    assert own.cast("float", 0.1) == np.float32(0.1) and not own.cast("frame *", None)
    kept = own.cast("int *", bytearray(b"\5\0\0\0"))
    gc.collect()
    assert kept[0] == 5
    assert own.cast("int (*)(void)", int(own.c.frames_alive))() == 0
    with pytest.raises(TypeError, match=r"cast\(\) to char \*: the data is read-only"):
        own.cast("char *", b"fixed")
    with pytest.raises(TypeError, match="only numbers and pointers"):
        own.cast("frame", 1)


def test_views(own):
    array = np.asarray(pyrtmod.view(own.c.octets(), 4))
    array[0] = 9
    assert (array.dtype, own.c.octets()[0]) == (np.uint8, 9)
    assert pyrtmod.view(own.c.rows(), 2).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert pyrtmod.view(own.cast("const uint8_t *", own.c.octets()), 1).readonly
    assert len(pyrtmod.view(own.type("int *")(), 0)) == 0
    own.define("typedef struct { int x, y; } pair;")
    assert np.asarray(pyrtmod.view(own.cast("pair *", np.arange(4, dtype="i4")), 2))["y"].tolist() == [1, 3]
    for pointer, count, message in (
        (own.type("int *")(), 1, "NULL"),
        (own.cast("int *", bytearray(8)), 3, "room for 2"),
    ):
        with pytest.raises(ValueError, match=message):
            pyrtmod.view(pointer, count)
    with pytest.raises(TypeError, match="expected a pointer"):
        pyrtmod.view([1], 1)


@pytest.mark.parametrize("release", ["frame_free", "frame_unref", "free_hook"])
def test_release_follows_the_prototype(own, release):
    out = own.type("frame *")()
    own.c.frame_open(out)
    owned = own.own(out, release=release)
    own.c.frame_open(out)  # the first handle has its own copy
    handles = [owned, own.own(out, release=release), own.declare("frame_new", release=release)()]
    assert len({int(handle) for handle in handles}) == own.c.frames_alive() == 3
    pyrtmod.release_all(handles)
    assert own.c.frames_alive() == 0 and own.own(own.type("frame *")(), release=release) is None


@pytest.mark.parametrize("release", ["frame_free", "frame_unref"])
def test_a_handle_that_is_released_by_hand_is_not_released_again(own, release):
    new, free = own.declare("frame_new", release=release), own[release]
    for _ in range(3):
        free(handle := new())
        assert handle.closed
    del handle
    assert own.c.frames_alive() == 0


@pytest.mark.parametrize("release", ["secret_free", "two", "frames_alive"])
def test_a_function_that_cannot_release_it_is_refused(own, release):
    with pytest.raises(TypeError, match=r"must take just a struct frame \*"):
        own.declare("frame_new", release=release)


def test_a_handle_knows_its_allocated_size(own):
    reserve = own.declare("reserve", release="drop")
    memset = pyrtmod.load_module("c").declare("void *memset(void *, int, size_t)")
    for _ in range(2):
        memory = reserve(2, 4)
        memory.write(b"12345678")
        memset(memory, 65, 2)
        assert memory.read(8) == b"AA345678"
        for function, *arguments in ((memory.read, 9), (memory.write, bytes(9)), (memset, memory, 0, 9)):
            with pytest.raises(ValueError, match="8 bytes"):
                function(*arguments)


@pytest.fixture(scope="module")
def libc():
    libc = pyrtmod.load_module("c")
    libc.define("""
        char *strdup(const char *); void free(void *); void *calloc(size_t, size_t);
        typedef struct { char *name; } named; typedef struct { const char *text; } label;
        typedef void (*handler)(int);
        #define IGNORE ((handler)1)
    """)
    return libc


def test_a_char_pointer_that_is_taken_for_its_text_says_so(libc):
    name = libc.c.named("root").name
    for mistake in (lambda: list(name), lambda: b"oo" in name, lambda: b"x" + name):
        with pytest.raises(TypeError, match=r"is a pointer; bytes\(p\)"):
            mistake()
    with pytest.raises(AttributeError, match=r"'startswith'.*bytes\(p\)"):
        name.startswith(b"r")
    assert 1 + name == b"oot"


def test_a_pointer_is_no_list_but_can_be_looped_over(libc):
    numbers = libc.cast("int *", np.array([5, 6, 0], "i"))
    with pytest.raises(ValueError, match=r"no length; p\[:n\]"):
        list(numbers)
    assert list(itertools.takewhile(bool, numbers)) == [5, 6]
    assert np.int64(1) + numbers == numbers + 1
    assert np.ctypeslib.as_array(numbers, (2,)).tolist() == [5, 6]


def test_a_slice_of_bytes_in_a_text_field_ends_where_the_slice_does(libc):
    assert libc.c.label(memoryview(b"abcdef")[:2]).text == b"ab"


def test_a_handle_has_its_pointers_text_equality_and_arithmetic(libc):
    text = libc.own(libc.c.strdup("héllo"), release="free")
    assert (bytes(text), text.decode(), text.decode("latin-1")) == ("héllo".encode(), "héllo", "hÃ©llo")
    assert text == "héllo".encode() and text == text.value == text and text != text + 1
    assert {text.value: "found"}[text] == "found"
    assert ((2 + text) - text, text - (text + 2), text - text) == (2, -2, 0)
    assert libc.own(libc.c.strdup("temporary"), release="free").decode() == "temporary"
    pointer, handles = text.value, {text}
    text.close()
    assert text in handles and text != pointer


def test_a_pointer_into_a_handle_keeps_it_alive(libc):
    handle = libc.own(libc.cast("named *", libc.c.calloc(4, 8)), release="free")
    assert "name" in dir(handle)
    pointer, alive = handle + 1 + 1, weakref.ref(handle)
    del handle
    gc.collect()
    assert alive() is not None and pointer.name is None


def test_a_function_pointer_equals_its_address(libc):
    assert libc.cast("handler", 1) == libc.c.IGNORE
    assert libc.c.free == ctypes.c_void_p(int(libc.c.free)) and libc.c.free != libc.c.IGNORE
