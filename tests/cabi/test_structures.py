"""What the classes of structures do, and what C then sees."""

import array
import copy
import ctypes
import gc
import weakref

import pytest

import pyrtmod
from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.ffi.ctypes_types import type_of_class
from pyrtmod.cabi.ffi.variables import Variable
from pyrtmod.cabi.scope import Scope
from pyrtmod.cabi.types.base import VOID, Unsupported
from pyrtmod.cabi.types.functions import Parameter, Signature
from pyrtmod.cabi.types.layout import lay_out
from pyrtmod.cabi.types.pointers import Array, Pointer
from pyrtmod.cabi.types.records import Member, Record
from pyrtmod.cabi.types.scalars import Complex
from pyrtmod.cabi.types.standard import STANDARD_TYPES

CHAR, BYTE, SHORT, INT, UNSIGNED, DOUBLE, WIDE = (
    STANDARD_TYPES[name] for name in ("char", "unsigned char", "short", "int", "unsigned int", "double", "wchar_t")
)


def record(name, /, *members, is_union=False, options=None, library_handle=None, **types):
    layout = lay_out([*members, *(Member(*item) for item in types.items())], is_union, **(options or {}))
    return Record(f"struct {name}", lambda: layout, Scope(library_handle=library_handle))


def class_of(type):
    return conversion_of(type).cls


def job_record(library_handle=None):
    run = Pointer(Signature(Parameter(INT), [Parameter(INT)]))
    return record("job", library_handle=library_handle, run=run, argument=INT, result=INT)


STREAM = record("stream", next=Pointer(BYTE), count=UNSIGNED)
MESSAGE = record("message", count=INT, items=Array(SHORT, None))
BOX = record("box", p=Pointer(VOID))
OUTER = record("outer", tag=INT, inner=BOX, boxes=Array(BOX, 2), slots=Array(Pointer(VOID), 2))
stream, message, box, outer = class_of(STREAM), class_of(MESSAGE), class_of(BOX), class_of(OUTER)


@pytest.fixture
def mod(lib):
    return pyrtmod.load_module(lib("structures"))


def watched():
    data = array.array("B", b"data")
    return data, weakref.ref(data)


def is_alive(reference):
    gc.collect()
    return reference() is not None


def test_construction_and_misspellings():
    point = class_of(record("point", x=INT, y=DOUBLE, self=SHORT))
    assert repr(point(1, 2.5)) == "point(x=1, y=2.5, self=0)"
    assert point(1, self=3).self == 3
    with pytest.raises(TypeError, match="stream has no field 'cuont'; did you mean 'count'"):
        stream(cuont=1)
    with pytest.raises(AttributeError, match="did you mean 'count'"):
        stream().cuont = 1
    with pytest.raises(AttributeError, match="did you mean 'count'"):
        _ = stream().cuont
    with pytest.raises(TypeError, match="at most 3 values, not 4"):
        point(1, 2, 3, 4)
    with pytest.raises(TypeError, match="two values for 'x'"):
        point(1, x=2)


def test_numbers_are_checked_and_an_error_changes_nothing():
    flags = class_of(record("flags", Member("low", UNSIGNED, 3), Member("sign", INT, 2), small=BYTE))
    value = flags(7, -2, 255)
    for name, wrong in [("low", 8), ("low", -1), ("sign", 2), ("small", 256)]:
        with pytest.raises(OverflowError, match=f"flags.{name}: {wrong} is out of range"):
            setattr(value, name, wrong)
    with pytest.raises(TypeError, match=r"flags.small: expected an int, not float"):
        value.small = 1.5
    assert (value.low, value.sign, value.small) == (7, -2, 255)


@pytest.mark.parametrize("options", [{}, {"packed": True}, {"alignment": 64}])
def test_it_is_a_ctypes_class(options):
    cls = class_of(record("pair", options=options, a=BYTE, b=INT))
    value = cls(1, 2)
    assert isinstance(value, ctypes.Structure)
    assert ctypes.cast(ctypes.byref(value), ctypes.POINTER(cls))[0].b == 2
    assert cls.from_address(ctypes.addressof(value)).b == ctypes.pointer(value).contents.b == 2
    memory = bytearray(value)
    cls.from_buffer(memory).b = 9
    assert memory[cls.b.offset] == 9
    many = (cls * 3)(value, (3, 4), {"b": 5})
    assert [item.b for item in many] == [2, 4, 5]
    assert type(many) is cls * 3 is 3 * cls

    class Users(ctypes.Structure):
        _fields_ = [("one", cls), ("two", cls * 2)]

    users = Users(one=value)
    users.two[1].b = 6
    assert (users.one.b, users.two[1].b) == (2, 6)
    with pytest.raises(OverflowError):
        users.one.a = 256
    for duplicate in (copy.copy(value), copy.deepcopy(value), cls.from_buffer_copy(value)):
        duplicate.a = 7
        assert (value.a, duplicate.b) == (1, 2)
        assert ctypes.addressof(duplicate) % options.get("alignment", 1) == 0


def test_a_users_class_can_extend_it_or_be_its_member():
    class Named(stream):
        def __init__(self, name):
            super().__init__(count=2)
            self.name = name

    class Anonymous(ctypes.Structure):
        _anonymous_ = ("inner",)
        _fields_ = [("first", ctypes.c_int), ("inner", stream)]

    assert (Named("x").name, Named("x").count, Anonymous(count=3).inner.count) == ("x", 2, 3)
    with pytest.raises(TypeError, match="cannot add fields"):
        type(stream)("Longer", (stream,), {"_fields_": [("more", ctypes.c_int)]})
    holder = record("holder", flag=BYTE, users=type_of_class(Anonymous))
    data, reference = watched()
    value = class_of(holder)(users=Anonymous(5, stream(data)))
    del data
    assert value.users.first == 5 and is_alive(reference)
    assert type_of_class(Anonymous).member("inner").offset == Anonymous.inner.offset


def test_anonymous_members_and_unions():
    either = record("", is_union=True, number=UNSIGNED, raw=Array(BYTE, 4))
    tagged = class_of(record("tagged", Member("tag", INT), Member("", either)))
    value = tagged(tag=1, number=0x04030201)
    assert list(value.raw) == [1, 2, 3, 4] and tagged.raw.offset == 4
    assert tagged(1, (5,)).number == 5
    assert issubclass(class_of(either), ctypes.Union)


def test_arrays():
    cls = class_of(record(
        "arrays", name=Array(CHAR, 4), wide=Array(WIDE, 4), grid=Array(Array(SHORT, 2), 2),
        raw=Array(BYTE, 3), names=Array(Array(CHAR, 3), 2), argv=Array(Pointer(CHAR, True), 2),
    ))  # fmt: skip
    value = cls("é", "éa", [[1, 2], [3]], b"\1\2", ["a", b"bc"], ["one", None])
    assert (value.name, value.wide, bytes(value.raw)) == ("é".encode(), "éa", b"\1\2\0")
    assert [list(row) for row in value.grid] == [[1, 2], [3, 0]]
    assert (value.names[:], value.argv[:]) == ([b"a", b"bc"], [b"one", None])
    value.name, value.grid[-1][1], value.raw[1:] = b"full", 4, (8, 9)
    with pytest.raises(ValueError, match=r"arrays.name: expected at most 4 elements, not 5"):
        value.name = "four"
    with pytest.raises(OverflowError, match=r"arrays.grid: element 1: element 0: 70000"):
        value.grid = [[0, 0], [70000]]
    with pytest.raises(OverflowError):
        value.raw[0] = 256
    with pytest.raises(IndexError):
        value.raw[3] = 0
    with pytest.raises(TypeError, match="expected a sequence"):
        value.grid = 5
    assert (value.name, value.grid[0][0], value.grid[1][1]) == (b"full", 1, 4)
    assert value.raw[:] == [1, 8, 9]


def test_complex_and_unsupported_members():
    wide = Unsupported("__int128", "Python cannot hold an __int128", 16, 16)
    made = record("odd", flag=BYTE, big=wide, z=Complex(DOUBLE))
    value = class_of(made)(z=1 + 2j)
    assert (made.size, made.alignment, value.z) == (48, 16, 1 + 2j)
    assert repr(value) == "odd(flag=0, big=<__int128>, z=(1+2j))"
    with pytest.raises(TypeError, match="cannot hold"):
        _ = value.big


def test_an_unknown_layout_names_its_reason():
    with pytest.raises(ValueError, match="layout of struct hidden is unknown"):
        record("holder", inner=Array(Record("struct hidden"), 2))
    with pytest.raises(ValueError, match="no idea"):
        _ = Unsupported("odd", "no idea").size
    with pytest.raises(ValueError, match="did you mean 'count'"):
        STREAM.member("cuont")
    with pytest.raises(ValueError, match="cannot have 9 bits"):
        record("wide", Member("a", BYTE, 9))
    with pytest.raises(ValueError, match="two members named 'a'"):
        record("twice", Member("a", INT), a=INT)


def test_a_pointers_target_is_not_laid_out_and_may_be_the_record_itself():
    def members():
        return [Member("next", Pointer(node)), Member("others", Array(Pointer(other), 2)), *rest]

    rest = [Member("data", Pointer(VOID))]
    other = Record("struct other", lambda: pytest.fail("it was laid out"))
    node = Record("struct node", lambda: lay_out(members()))
    head = class_of(node)(next=class_of(node)())
    data, reference = watched()
    head.next.contents.data = data
    del data
    assert is_alive(reference) and head.next[0].next is None
    del head
    assert not is_alive(reference)


def test_pointers_are_checked_as_arguments_are():
    cls = class_of(record("pointers", numbers=Pointer(DOUBLE), stream=Pointer(STREAM)))
    assert cls(array.array("d", [1.5])).numbers[0] == 1.5
    with pytest.raises(TypeError, match=r"pointers.numbers: expected elements of type double"):
        cls(array.array("i", [1]))
    with pytest.raises(TypeError, match="read-only"):
        cls(memoryview(bytes(8)).cast("d"))
    with pytest.raises(TypeError, match="stream"):
        cls(stream=ctypes.pointer(box()))


def test_c_gets_a_private_copy_of_read_only_bytes(mod):
    consume = mod.declare("int consume(stream *)", types={"stream": stream})
    constant, writable = bytes([1, 2, 3, 4]), bytearray([1, 2])
    assert consume(stream(next=constant, count=4)) == 10
    assert consume(stream(next=memoryview(constant)[2:], count=2)) == 7
    assert consume(stream(writable, 2)) == 3
    assert (list(constant), list(writable)) == ([1, 2, 3, 4], [0, 0])


class Users(ctypes.Structure):
    _fields_ = [("inner", box)]


@pytest.mark.parametrize(
    ("make", "statement"),
    [
        (box, "root.p = data"),
        (outer, "root.inner.p = data"),
        (outer, "root.boxes[1].p = data"),
        (outer, "root.slots[1] = data"),
        (outer, "root.slots = [None, data]"),
        (outer, "root.inner = source = box(data); source.p = None"),
        (outer, "root.boxes = [box(), box(data)]; root.inner = root.boxes[1]; root.boxes = []"),
        (outer * 2, "root[1].inner.p = data"),
        (outer * 2, "root[1] = source = outer(inner=(data,)); source.inner.p = None"),
        (box, "ctypes.pointer(root).contents.p = data"),
        (box * 2, "ctypes.cast(root, ctypes.POINTER(box))[1].p = data"),
        (box, "root.p = data; root.p += 4"),
        (Users, "root.inner.p = data"),
        (Users, "root.inner = box(data)"),
        (Users, "root.inner = outer(inner=(data,)).inner"),
        (list, "root.append(copy.copy(outer(slots=[data])))"),
        (list, "root.append(outer(inner=Users(box(data)).inner))"),
        (list, "root.append(stream(data).next)"),
        (class_of(record("far", options={"alignment": 64}, inner=BOX)), "root.inner.p = data"),
    ],
)
def test_a_pointers_target_lives_as_long_as_the_structure(make, statement):
    root, (data, reference) = make(), watched()
    exec(statement, globals(), {"root": root, "data": data})
    del data
    assert is_alive(reference)
    del root
    assert not is_alive(reference)


def test_setting_a_field_again_lets_go_also_in_memory_that_is_not_pythons():
    memory = bytearray(ctypes.sizeof(box))
    owned = box()
    for view in (lambda: owned, lambda: box.from_buffer(memory)):
        data, reference = watched()
        view().p = data
        del data
        assert is_alive(reference)
        view().p = None
        assert not is_alive(reference)


def test_a_copy_keeps_what_the_pointers_of_a_flexible_array_point_to():
    data, reference = watched()
    value = copy.copy(class_of(record("table", count=INT, rows=Array(BOX, None)))(2, [(), (data,)]))
    del data
    assert is_alive(reference) and ctypes.string_at(value.rows[1].p, 4) == b"data"


def test_text_and_handles_in_fields(mod, tmp_path):
    text = Pointer(CHAR)
    cls = class_of(record("texts", text=text, argv=Pointer(text), message=Pointer(MESSAGE)))
    value = cls("é" * 3, ["a", tmp_path])
    other = cls(value.text)
    assert bytes(other)[:8] == bytes(value)[:8]
    assert value.argv[:3] == [b"a", bytes(tmp_path), None]
    del value
    gc.collect()
    assert other.text == "ééé".encode()
    other.message = handle = mod.declare("void *new_message(int)", release="free_message")(3)
    reference = weakref.ref(handle)
    del handle
    assert is_alive(reference) and other.message.contents.count == 3


def test_flexible_arrays(mod):
    types = {"message": message}
    total = mod.declare("int sum_message(const message *)", types=types)
    value = message(40, range(40))
    assert total(value) == total(copy.copy(value)) == 780
    assert value.items[-1] == 39 and len(message().items) == 0
    with pytest.raises(ValueError, match="room for 40 elements, not 41"):
        value.items = range(41)
    assert len(message.from_buffer(bytearray(10)).items) == 3
    made = mod.declare("message *new_message(int)", types=types)(5)
    made.contents.items = [7]
    assert made.contents.items[:5] == [7, 1, 2, 3, 4]
    mod.declare("void free_message(message *)", types=types)(made)
    assert class_of(record("text", size=INT, text=Array(CHAR, None)))(text="hello").text == b"hello"


def test_callbacks_in_fields(mod, caplog):
    job = class_of(job_record(mod.library_handle))
    run = mod.declare("int run_job(job *)", types={"job": job})
    value = job(lambda number: 2 * number, 21)
    gc.collect()
    assert run(value) == 42
    value.run = lambda number: 1 / 0
    with pytest.raises(ZeroDivisionError):
        run(value)
    mod.declare("void run_job_on_thread(job *)", types={"job": job})(value)
    assert "ZeroDivisionError" in caplog.text
    value.run = lambda number: "text"
    with pytest.raises(TypeError, match="the callback's result"):
        run(value)
    value.run = lambda number: setattr(value, "run", None) or gc.collect() * 0 + 5
    assert run(value) == 5 and value.run is None
    with pytest.raises(TypeError, match=r"job.run: expected a callable"):
        value.run = b"code"


def test_a_c_function_in_a_field_is_a_checked_callable(mod):
    job = class_of(job_record(mod.library_handle))
    value = job(argument=4)
    mod.declare("void fill_job(job *)", types={"job": job})(value)
    negate = value.run
    assert negate(3) == -3
    with pytest.raises(OverflowError):
        negate(2**40)
    assert bytes(job(negate, 4)) == bytes(value)
    mod.close()
    with pytest.raises(pyrtmod.ClosedError):
        negate(3)


def test_variables(mod):
    def variable(name, type, const=False):
        return Variable(type, mod.address_of(name), mod.library_handle, const)

    counter, label = variable("counter", INT), variable("label", Pointer(CHAR, const=True))
    assert (counter.get(), label.get()) == (3, b"first")
    counter.set(4)
    variable("label", Pointer(CHAR, const=True)).set("x" * counter.get())
    gc.collect()
    assert mod.declare("int describe(void)")() == 404
    with pytest.raises(OverflowError):
        counter.set(2**31)
    frozen, primes = variable("frozen", job_record(), True), variable("primes", Array(INT, 3), True)
    assert (frozen.get().result, list(primes.get())) == (6, [2, 3, 5])
    assert variable("primes", Array(INT, None), True).get()[:3] == [2, 3, 5]
    for write in ("frozen.set(())", "frozen.get().result = 1", "primes.get()[0] = 1"):
        with pytest.raises(TypeError, match="const"):
            exec(write, {"frozen": frozen, "primes": primes})
