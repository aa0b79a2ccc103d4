"""Generated structures, against a probe that the compiler built from the same descriptions."""

import ctypes
import random
import runpy
import sys

import pytest

import pyrtmod
from pyrtmod.cabi.scope import Scope
from pyrtmod.cabi.structures import Member, alignment_of, lay_out, offset_of, size_of
from pyrtmod.cabi.structures.classes import class_for
from pyrtmod.cabi.types import VOID, Array, Bool, Char, Float, Integer, Record, pointer_to
from support import FIXTURES

generator = runpy.run_path(str(FIXTURES / "structures.py"))
INTEGERS = {
    "signed char": ctypes.c_byte, "unsigned char": ctypes.c_ubyte, "short": ctypes.c_short,
    "unsigned short": ctypes.c_ushort, "int": ctypes.c_int, "unsigned int": ctypes.c_uint,
    "long": ctypes.c_long, "long long": ctypes.c_longlong, "unsigned long long": ctypes.c_ulonglong,
}  # fmt: skip
TYPES = {name: Integer(name, ctype) for name, ctype in INTEGERS.items()}
TYPES |= {"float": Float("float", ctypes.c_float), "double": Float("double", ctypes.c_double)}
TYPES |= {"char": Char(), "_Bool": Bool("_Bool"), "void *": pointer_to(VOID)}


def records_of(descriptions, probe):
    has_styles = ctypes.c_int.in_dll(probe, "has_styles").value
    styles = {"ms_struct": True, "gcc_struct": False} if has_styles else {}
    known = {}

    def member_of(member):
        natural = 0
        if isinstance(member.type, str):
            name, natural = generator["ALIGNED_TYPEDEFS"].get(member.type, (member.type, 0))
            type = TYPES[name]
        else:
            type = known.get(member.type.tag) or record_of(member.type)
        for length in reversed(member.shape):
            type = Array(type, length)
        return Member(member.name, type, member.bits, member.packed, member.alignment, natural)

    def record_of(made):
        record, members = Record(made.name), [member_of(member) for member in made.members]
        options = made.is_union, made.pack, made.packed, made.alignment, styles.get(made.style)
        record.ctype = class_for(record, lay_out(members, *options), Scope())
        return record

    for description in descriptions:
        known[description.tag] = record_of(description)
    return [(description, known[description.tag]) for description in descriptions]


@pytest.fixture(scope="module")
def probe(built):
    return ctypes.CDLL(str(built("layouts")))


@pytest.fixture(scope="module")
def records(probe):
    return records_of(generator["generate"](), probe)


def test_sizes_alignments_and_offsets_are_the_compilers(probe, records):
    for made, record in records:
        names = [member.name for member in made.named() if member.bits is None]
        expected = list((ctypes.c_longlong * (2 + len(names))).in_dll(probe, f"facts_{made.tag}"))
        offsets = [offset_of(record, name)[0] for name in names]
        assert [size_of(record), alignment_of(record), *offsets] == expected, made
        cls = record.ctype
        assert [getattr(cls, name).offset for name in names] == offsets
        assert ctypes.sizeof(cls) == expected[0]
        if expected[1] <= 16 or sys.version_info >= (3, 13):
            assert ctypes.alignment(cls) == expected[1]
        if expected[0]:
            assert ctypes.addressof(cls()) % expected[1] == 0
            assert ctypes.addressof((cls * 2)()) % expected[1] == 0


def test_c_text_gives_the_compilers_layout(lib, probe):
    descriptions, mod = generator["generate"](), pyrtmod.load_module(lib("layouts"))
    mod.define(generator["header"](descriptions))
    for made in descriptions:
        cls = mod.type(made.name)
        offsets = [getattr(cls, m.name).offset for m in made.named() if m.bits is None]
        expected = list((ctypes.c_longlong * (2 + len(offsets))).in_dll(probe, f"facts_{made.tag}"))
        assert [ctypes.sizeof(cls), cls.__layout__.alignment, *offsets] == expected, made


def test_bit_fields_hold_the_same_bits_as_the_compilers(probe, records):
    rng, compared = random.Random(0), 0
    for made, record in records:
        bits = probe[f"bits_{made.tag}"]
        bits.argtypes = ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_longlong
        bits.restype = ctypes.c_longlong
        for index, member in enumerate(made.named()):
            if not member.bits:
                continue
            noise = rng.randbytes(size_of(record))
            ours, theirs = (record.ctype.from_buffer_copy(noise) for _ in range(2))
            before = getattr(ours, member.name)
            assert (before - bits(ctypes.byref(theirs), index, False, 0)) % 2**64 == 0, made
            value = not before if member.type == "_Bool" else ~before
            if "unsigned" in member.type or bits(ctypes.byref(theirs), index, True, -1) > 0:
                value %= 2**member.bits
            bits(ctypes.byref(theirs), index, True, value)
            setattr(ours, member.name, value)
            assert bytes(ours) == bytes(theirs), (member, made)
            compared += 1
    assert compared > 300


def assert_echoes(echo, made, cls, rng):
    sent = cls.from_buffer_copy(bytes(rng.choices(range(1, 127), k=ctypes.sizeof(cls))))
    seen = cls()
    print(made)  # in case the call crashes
    returned = echo(7, sent, 0.5, ctypes.byref(seen))
    for member in made.scalars():
        values = [getattr(instance, member.name) for instance in (sent, seen, returned)]
        assert values[0] == values[1] == values[2], (member, made)


def test_passing_by_value_is_right_or_refused(lib, records):
    mod, rng, passed = pyrtmod.load_module(lib("layouts")), random.Random(0), 0
    for made, record in records:
        prototype = f"T echo_{made.tag}(int, T, double, void *)"
        try:
            echo = mod.declare(prototype, types={"T": record.ctype})
        except ValueError as error:
            assert "by value" in str(error)
            continue
        assert_echoes(echo, made, record.ctype, rng)
        passed += 1
    assert passed > len(records) / 2


def is_plain(made):
    if made.is_union or made.pack or made.packed or made.alignment:
        return False
    return all(
        (m.bits, m.packed, m.alignment) == (None, False, 0)
        and (m.type in TYPES if isinstance(m.type, str) else is_plain(m.type))
        for m in made.members
    )


def test_ctypes_itself_passes_plain_structures_by_value(probe, records):
    rng, passed = random.Random(0), 0
    for made, record in records:
        cls = record.ctype
        if cls.__not_by_value__ or not is_plain(made):
            continue
        echo = probe[f"echo_{made.tag}"]
        echo.argtypes, echo.restype = (ctypes.c_int, cls, ctypes.c_double, ctypes.c_void_p), cls
        assert_echoes(echo, made, cls, rng)
        passed += 1
    assert passed > 20
