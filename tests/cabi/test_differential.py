"""Generated signatures, called through pyrtmod and by the C compiler's own code."""

import ctypes
import os
import random
import sys

import pytest

import pyrtmod

INTEGERS = {
    "signed char": ctypes.c_byte, "unsigned char": ctypes.c_ubyte, "short": ctypes.c_short,
    "unsigned short": ctypes.c_ushort, "int": ctypes.c_int, "unsigned": ctypes.c_uint,
    "long long": ctypes.c_longlong, "unsigned long long": ctypes.c_ulonglong,
}  # fmt: skip
FLOATS = {"float": ctypes.c_float, "double": ctypes.c_double, "long double": ctypes.c_longdouble}
SEEDS = range(int(os.environ.get("PYRTMOD_TEST_SEEDS", "2")))
CASES = 100
PRELUDE = """
static unsigned long long digest;
static void mix(unsigned long long value) { digest = digest * 1000003 + value; }
unsigned long long take_digest(void) { unsigned long long d = digest; digest = 0; return d; }
"""


class Scalar:
    def __init__(self, name, width=0):
        self.name, self.width = name, width
        self.ctype = (INTEGERS | FLOATS)[name]

    def declare(self, name):
        return f"{self.name} {name}" + (f" : {self.width}" if self.width else "")

    def sample(self, rng):
        """Each number in a value of the type, by its path."""
        if self.name in FLOATS:
            return {(): rng.randrange(-4000, 4000) / 4}
        bits = self.width or 8 * ctypes.sizeof(self.ctype)
        return {(): rng.getrandbits(bits) - (0 if "unsigned" in self.name else 1 << bits - 1)}


class Row:
    def __init__(self, element, length):
        self.element, self.length = element, length
        self.ctype = element.ctype * length

    def declare(self, name):
        return self.element.declare(f"{name}[{self.length}]")

    def sample(self, rng):
        items = [self.element.sample(rng) for _ in range(self.length)]
        return {(i, *path): value for i, item in enumerate(items) for path, value in item.items()}


class Aggregate:
    def __init__(self, name, members, is_union=False, pack=0, align=0):
        self.name, self.members, self.is_union = name, members, is_union
        fields = [
            (f"m{i}", m.ctype, m.width) if getattr(m, "width", 0) else (f"m{i}", m.ctype) for i, m in enumerate(members)
        ]
        options = {"_pack_": pack, "_layout_": "ms"} if pack else {}
        base = ctypes.Union if is_union else ctypes.Structure
        self.ctype = type(name, (base,), {**options, "_align_": align, "_fields_": fields})
        body = "".join(f"{member.declare(f'm{i}')}; " for i, member in enumerate(members))
        keyword = "union" if is_union else "struct"
        if align:
            keyword += f" __attribute__((aligned({align})))"
        self.definition = f"#pragma pack({pack or ''})\ntypedef {keyword} {{ {body}}} {name};\n#pragma pack()"

    def declare(self, name):
        return f"{self.name} {name}"

    def sample(self, rng):
        members = list(enumerate(self.members))
        chosen = [rng.choice(members)] if self.is_union else members
        return {(f"m{i}", *path): v for i, m in chosen for path, v in m.sample(rng).items()}


class Generator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.aggregates = []

    def scalar(self):
        kinds = [list(INTEGERS), ["float", "double"], ["float"], ["long double"]]
        return Scalar(self.rng.choice(self.rng.choices(kinds, [10, 8, 3, 1])[0]))

    def member(self, depth):
        roll = self.rng.random()
        if roll < 0.1:
            name = self.rng.choice(list(INTEGERS))
            return Scalar(name, self.rng.randrange(1, 8 * ctypes.sizeof(INTEGERS[name])))
        inner = self.aggregate(depth + 1) if roll < 0.25 and depth < 2 else self.scalar()
        return Row(inner, self.rng.randint(1, 4)) if self.rng.random() < 0.2 else inner

    def aggregate(self, depth=0):
        rng = self.rng
        members = [self.member(depth) for _ in range(rng.choice([1, 1, 2, 2, 2, 3, 4]))]
        pack = rng.choice([1, 2, 4]) if rng.random() < 0.12 else 0
        align = 16 if rng.random() < 0.04 and sys.version_info >= (3, 13) else 0
        try:
            return self.add(members, rng.random() < 0.2, pack, align)
        except TypeError:  # Python itself refuses some unions with bit-fields
            return self.aggregate(depth)

    def add(self, members, *options):
        self.aggregates.append(Aggregate(f"T{len(self.aggregates)}", members, *options))
        return self.aggregates[-1]

    def case(self, name):
        rng = self.rng
        types = [
            self.aggregate() if rng.random() < 0.3 else self.scalar() for _ in range(rng.choice([2, 3, 6, 10, 14]))
        ]
        by_pointer = {i for i in range(len(types) - 1) if rng.random() < 0.15}
        return Case(name, rng, types[0], types[1:], by_pointer)


def c_path(name, path):
    return name + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)


def c_variable(type, name, sample):
    statements = [f"static {type.declare(name)};"]
    for path, value in sample.items():
        literal = repr(value) if isinstance(value, float) else f"{value % (1 << 64)}ULL"
        statements.append(f"{c_path(name, path)} = {literal};")
    return " ".join(statements)


def follow(value, path):
    for step in path:
        value = value[step] if isinstance(step, int) else getattr(value, step)
    return value


def python_value(type, sample):
    if isinstance(type, Scalar):
        return sample[()]
    value = type.ctype()
    for (*path, last), number in sample.items():
        if isinstance(last, int):
            follow(value, path)[last] = number
        else:
            setattr(follow(value, path), last, number)
    return value


class Case:
    def __init__(self, name, rng, result, parameters, by_pointer=()):
        self.name, self.result, self.parameters = name, result, parameters
        self.by_pointer = by_pointer
        self.returned = result.sample(rng)
        self.samples = [type.sample(rng) for type in parameters]
        self.names = [f"(*a{i})" if i in by_pointer else f"a{i}" for i in range(len(parameters))]
        declared = ", ".join(map(lambda type, name: type.declare(name), parameters, self.names))
        self.prototype = f"{result.name} {name}({declared})"
        self.caller = f"void call_{name}(void (*back)({declared}))"

    def source(self):
        mixes, variables, passed = [], [], []
        for i, (type, sample) in enumerate(zip(self.parameters, self.samples, strict=True)):
            for path, value in sample.items():
                number = c_path(self.names[i], path)
                mixes.append(f"mix((long long)({number} * {4 if isinstance(value, float) else 1}));")
            variables.append(c_variable(type, f"v{i}", sample))
            passed.append(f"&v{i}" if i in self.by_pointer else f"v{i}")
        result, setup = c_variable(self.result, "r", self.returned), " ".join(variables)
        return f"""
            {self.prototype} {{ {" ".join(mixes)} {result} return r; }}
            void oracle_{self.name}(void) {{ {setup} {self.name}({", ".join(passed)}); }}
            {self.caller} {{ {setup} back({", ".join(passed)}); }}"""

    def faults(self, module, types):
        function = module.declare(self.prototype, types=types)
        take_digest = module.declare("unsigned long long take_digest(void)")
        module.declare(f"void oracle_{self.name}(void)")()
        expected = take_digest()
        values = list(map(python_value, self.parameters, self.samples))
        for i in self.by_pointer:
            if isinstance(self.parameters[i], Scalar):
                values[i] = self.parameters[i].ctype(values[i])
        for call in (lambda: function(*values), function.bind(*values)):
            result = call()
            if take_digest() != expected:
                yield "arguments"
            if any(follow(result, path) != value for path, value in self.returned.items()):
                yield "result"
        received = []

        def back(*arguments):
            for i, (argument, sample) in enumerate(zip(arguments, self.samples, strict=True)):
                value = argument[0] if i in self.by_pointer else argument
                received.append({path: follow(value, path) for path in sample})

        module.declare(self.caller, types=types)(back)
        if received != self.samples:
            yield "callback"


def run_cases(cc, generator, cases):
    """Gives the refusals, and fails for a wrong value."""
    definitions = [aggregate.definition for aggregate in generator.aggregates]
    source = "\n".join([PRELUDE, *definitions, *(case.source() for case in cases)])
    module = pyrtmod.load_module(cc(source, "-O0", "-w", "-Wno-psabi"))
    types = {aggregate.name: aggregate.ctype for aggregate in generator.aggregates}
    wrong, refusals = [], []
    for case in cases:
        try:
            if faults := sorted(set(case.faults(module, types))):
                wrong.append(f"{faults}: {case.prototype}")
        except (TypeError, ValueError) as error:
            refusals.append(str(error))
    assert wrong == []
    return refusals


@pytest.mark.linux
@pytest.mark.parametrize("seed", SEEDS)
def test_generated_signatures(cc, seed):
    generator = Generator(seed)
    refusals = run_cases(cc, generator, [generator.case(f"f{i}") for i in range(CASES)])
    assert all("by value" in reason or "bit-fields" in reason for reason in refusals), refusals
    assert len(refusals) < CASES / 4


@pytest.mark.linux
def test_shapes_that_ctypes_alone_gets_wrong(cc):
    generator = Generator(0)
    add, rng = generator.add, generator.rng
    single, double, integer, word = map(Scalar, ("float", "double", "int", "long long"))
    shapes = [
        add([Scalar("unsigned", 3), Scalar("unsigned", 9), single, single]),
        add([add([integer, single], True), single, double]),
        add([add([double, word], True), double]),
        add([single, double], True),
        add([Scalar("long double")]),
        add([Row(double, 3)]),
        add([Row(single, 3)]),
        add([word, double]),
        add([single, single, Scalar("signed char")], False, 1),
        add([Scalar("signed char"), Row(word, 2)], False, 1),
    ]
    cases = [
        Case(f"f{shape.name}_{before}", rng, shape, [double, *[word] * before, shape, single, word])
        for shape in shapes
        for before in range(9)  # so that it meets the end of the registers at every point
    ]
    assert run_cases(cc, generator, cases) == []
