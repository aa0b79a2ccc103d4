"""Generated structures, against a probe that the compiler built from the same descriptions."""

import ctypes
import random
import runpy
import sys

import pytest

import pyrtmod
from pyrtmod.cabi.ffi.convert import conversion_of
from pyrtmod.cabi.ffi.ctypes_types import type_of_class
from pyrtmod.cabi.types.base import VOID
from pyrtmod.cabi.types.layout import lay_out
from pyrtmod.cabi.types.pointers import Array, Pointer
from pyrtmod.cabi.types.records import Member, Record
from pyrtmod.cabi.types.standard import STANDARD_TYPES
from support import FIXTURES

generator = runpy.run_path(str(FIXTURES / "structures.py"))
TYPES = STANDARD_TYPES | {"void *": Pointer(VOID)}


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
        members = [member_of(member) for member in made.members]
        options = made.is_union, made.pack, made.packed, made.alignment, styles.get(made.style)
        return Record(made.name, lambda: lay_out(members, *options))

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
        offsets = [record.member(name).offset for name in names]
        assert [record.size, record.alignment, *offsets] == expected, made
        cls = conversion_of(record).cls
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
        assert [ctypes.sizeof(cls), type_of_class(cls).alignment, *offsets] == expected, made


def test_bit_fields_hold_the_same_bits_as_the_compilers(probe, records):
    rng, compared = random.Random(0), 0
    for made, record in records:
        bits = probe[f"bits_{made.tag}"]
        bits.argtypes = ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_longlong
        bits.restype = ctypes.c_longlong
        for index, member in enumerate(made.named()):
            if not member.bits:
                continue
            noise = rng.randbytes(record.size)
            ours, theirs = (conversion_of(record).cls.from_buffer_copy(noise) for _ in range(2))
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
            echo = mod.declare(prototype, types={"T": conversion_of(record).cls})
        except ValueError as error:
            assert "by value" in str(error)
            continue
        assert_echoes(echo, made, conversion_of(record).cls, rng)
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
        cls = conversion_of(record).cls
        if conversion_of(record).why_not_passable() or not is_plain(made):
            continue
        echo = probe[f"echo_{made.tag}"]
        echo.argtypes, echo.restype = (ctypes.c_int, cls, ctypes.c_double, ctypes.c_void_p), cls
        assert_echoes(echo, made, cls, rng)
        passed += 1
    assert passed > 20
