"""Translated functions beside the compiler's, bit for bit: generated ones, and those of real headers."""

import ctypes
import itertools
import os
import random
import re
import runpy
import struct

import pytest
from libraries import LIBRARIES, compiler_flags, inline_functions, load

from pyrtmod import load_module
from pyrtmod.cabi.types.scalars import Float, Number
from support import FIXTURES

functions = runpy.run_path(str(FIXTURES / "functions.py"))
EXACT = ["-O0", "-w", "-fwrapv", "-ffp-contract=off"]


def sample(type, chance):
    if isinstance(type, Float):
        number = chance.choice([0.0, 1.0, -0.5, chance.uniform(-3, 3), chance.uniform(-1e6, 1e6)])
        return ctypes.c_float(number).value if type.size == 4 else number
    numbers = [0, 1, type.low, type.high, chance.randint(1, 30), chance.randint(type.low, type.high)]
    return type.wrapped(chance.choice(numbers))


def bits(result):
    return struct.pack("d", result) if isinstance(result, float) else result


@pytest.mark.linux
@pytest.mark.toolchain
@pytest.mark.parametrize("seed", range(int(os.environ.get("PYRTMOD_TEST_SEEDS", 3))))
def test_generated_functions(cc, seed):
    generator, chance = functions["Generator"](seed), random.Random(seed)
    texts = [generator.function(f"f{index}")[0] for index in range(12)]
    theirs = load_module(path := cc(functions["PRELUDE"] + "".join(texts), *EXACT))
    theirs.define(functions["PRELUDE"] + "".join(text.partition("{")[0] + ";" for text in texts))
    ours = load_module(path)
    ours.define(functions["PRELUDE"] + "".join(f"static {text}" for text in texts))
    for index, text in enumerate(texts):
        translated, compiled = ours[f"f{index}"], theirs[f"f{index}"]
        for _ in range(12):
            arguments = [sample(p.type, chance) for p in compiled.declaration.signature.parameters]
            assert translated(*arguments) == compiled(*arguments), f"{arguments}\n{text}"


@pytest.mark.linux
@pytest.mark.glibc
@pytest.mark.peers
@pytest.mark.parametrize("library", ["GLib", "FFmpeg", "SDL2", "Linux"])
def test_real_inline_functions_of_numbers(cc, library):
    module, chance, wrappers = load(library), random.Random(0), {}
    for name in inline_functions(module):
        signature = module.scope.find(name).type
        types = [part.type for part in (signature.result, *signature.parameters)]
        if len(types) > 1 and all(isinstance(type, Number) for type in types) and hasattr(module.c, name):
            listed = ", ".join(f"{type.basic} p{index}" for index, type in enumerate(types[1:]))
            wrappers[name] = f"{types[0].basic} call_{name}({listed})"
    source = "".join(f"#include <{header}>\n" for header in LIBRARIES[library][1])
    for name, prototype in wrappers.items():
        source += f"{prototype} {{ return ({name})({', '.join(re.findall(r'p[0-9]+(?=[,)])', prototype))}); }}\n"
    theirs = load_module(cc(source, *EXACT, *compiler_flags(library)))
    compared = 0
    for name, _ in itertools.product(wrappers, range(40)):
        compiled = theirs.declare(wrappers[name])
        arguments = [sample(p.type, chance) for p in compiled.declaration.signature.parameters]
        if name.startswith("av_clip") and len(arguments) == 3:  # these abort unless their limits are in order
            arguments[1:] = sorted(arguments[1:])
        try:
            result = module[name](*arguments)
        except ArithmeticError:  # what C leaves undefined
            continue
        assert bits(result) == bits(compiled(*arguments)), (name, arguments)
        compared += 1
    assert len(wrappers) >= 3 and compared >= 30 * len(wrappers)
