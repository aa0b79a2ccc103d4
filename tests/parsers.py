"""Every parser as a function of bytes, for the property tests and for fuzzing.

python tests/parsers.py NAME SECONDS [SEED_FILE...]     # needs the fuzz dependency group
"""

import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path

import formats

if __name__ == "__main__":
    import atheris

    sys.path.insert(0, str(Path(__file__).parent.parent))
with atheris.instrument_imports() if __name__ == "__main__" else contextlib.nullcontext():
    from pyrtmod import LoadError, Module, NotFoundError
    from pyrtmod.binary.file_types import Binary
    from pyrtmod.binary.library_file import LibraryFile
    from pyrtmod.binary.macho import walk_trie
    from pyrtmod.cabi.ffi.declaration import Declaration
    from pyrtmod.cabi.scope import Scope
    from pyrtmod.load.library import choose_abi
    from pyrtmod.tvm.embedded import Payload as Window
    from pyrtmod.tvm.embedded import load_embedded
    from pyrtmod.tvm.graph import read_graph
    from pyrtmod.tvm.graph_executor import read_params
    from pyrtmod.tvm.relax.vm import load_executable


def prototype(data):
    try:
        Declaration(Scope(), data.decode(errors="replace"), {"T": "int (*)(U)", "U": "char[2]", "E": ""})
    except ValueError as error:
        if "^" not in str(error) and "characters" not in str(error):  # not one of the parser's own
            raise
        raise LoadError(str(error)) from None


def binary(data):
    file = io.BytesIO(data)
    described = LibraryFile("fuzzed", Binary(file, "fuzzed"), lambda: file)
    described.tables.imports(), choose_abi(described, {}).outline(described)
    tables = described.tables
    tables.relocated(lazy=False), tables.replaceable(), tables.exports_among(tables.export_hashes())


def export_trie(data):
    list(walk_trie(data, "fuzzed"))


def blob(data):
    abi = "ffi" if data[:1] == b"f" else "packed"
    load_embedded("fuzzed", Window(io.BytesIO(data), 1, len(data[1:])), abi, Module())


def bytecode(data):
    module = load_executable(io.BytesIO(data))
    for name in module.function_names():
        with contextlib.suppress(NotFoundError):
            module[name]


def graph(data):
    read_graph(io.BytesIO(data), read_params(io.BytesIO(formats.PARAMS)))


def params(data):
    read_params(io.BytesIO(data))


# Name: the parser, and valid inputs to start from.
PARSERS = {
    "prototype": (prototype, [b"extern const struct s *f(T a, unsigned long b[3], void (*c)(int, U)) __THROW;"]),
    "binary": (binary, []),
    "export_trie": (export_trie, [b"\0\1_a\0\6" + b"\2\0\x10\1b\0\x0d" + b"\3\4\x80\1\0"]),
    "blob": (
        blob,
        [
            b"p" + formats.blob("packed", [("GraphExecutorFactory", formats.factory()), ("_lib", b"")]),
            b"f" + formats.blob("ffi", [("relax.VMExecutable", formats.bytecode()), ("_lib", b"")]),
        ],
    ),
    "bytecode": (bytecode, [formats.bytecode()]),
    "graph": (graph, [json.dumps(formats.graph()).encode()]),
    "params": (params, [formats.PARAMS]),
}


def parse(name, data):
    """Whether it was accepted. Anything but the package's own error escapes."""
    try:
        PARSERS[name][0](data)
    except LoadError:
        return False
    return True


if __name__ == "__main__":
    chosen, seconds, *files = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(PARSERS[chosen][1] + [Path(f).read_bytes() for f in files]):
            Path(folder, str(number)).write_bytes(seed)
        limits = [f"-max_total_time={seconds}", "-timeout=5", "-malloc_limit_mb=256"]
        atheris.Setup([sys.argv[0], folder, *limits], lambda data: parse(chosen, data) and None)
        atheris.Fuzz()
