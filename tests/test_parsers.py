"""A mutated input gives a result or the package's own error, in bounded memory."""

import random
import tracemalloc

import apple
import pytest

from parsers import PARSERS, parse
from support import FIXTURES

pytestmark = pytest.mark.stress
EXTREMES = [b"\xff" * 8, bytes(8), b"\xff\xff\xff\x7f", b"\0\0\0\x10", b"\0" * 7 + b"\x40", b"\1", b"\x80"]
TOKENS = [b"(", b")", b"[", b"]", b"*", b",", b"-1", b"1e999", b"null", b"{}", b'""', b"void", b"/*", b"9" * 30]


def mutated(rng, seed, hot):
    data = bytearray(seed)
    for _ in range(rng.choice([1, 1, 2, 5])):
        position = rng.choice(hot) if rng.random() < 0.8 else rng.randrange(len(seed))
        piece = rng.choice([rng.randbytes(1), rng.choice(TOKENS if seed.isascii() else EXTREMES)])
        data[position : position + rng.choice([len(piece)] * 6 + [0, 3])] = piece
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def survive_mutations(name, seed):
    assert parse(name, seed)
    rng, hot = random.Random(9), [position for position, byte in enumerate(seed) if byte]
    tracemalloc.start()
    try:
        outcomes = {parse(name, mutated(rng, seed, hot)) for _ in range(1500)}
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    return outcomes


@pytest.mark.parametrize("name", [name for name, (_, seeds) in PARSERS.items() if seeds])
def test_formats(name):
    for seed in PARSERS[name][1]:
        assert survive_mutations(name, seed) == {True, False}


def test_this_systems_binaries(built):
    assert survive_mutations("binary", built("plugin").read_bytes()) == {True, False}


@pytest.mark.linux
@pytest.mark.toolchain
def test_pe(mingw):
    path = mingw("plugin", "-s")
    assert survive_mutations("binary", path.read_bytes()) == {True, False}


@pytest.mark.linux
@pytest.mark.toolchain
def test_macho(tmp_path):
    text = (FIXTURES / "c" / "plugin.c").read_text() + "int g(void); int f(void) { return g(); }"
    path = apple.build(tmp_path / "plugin.dylib", text, "-rpath", "@loader_path")
    universal = tmp_path / "universal.dylib"
    apple.tool("llvm-lipo", "-create", path, "-output", universal)
    assert survive_mutations("binary", universal.read_bytes()) == {True, False}


@pytest.mark.parametrize("text", [b"[" * 100_000, b'{"attrs": ' + b"9" * 10_000 + b"}", b"\xff\xfe{"], ids=len)
def test_hostile_json(text):
    assert not parse("graph", text)
