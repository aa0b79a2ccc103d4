"""Requests that do not fit this process: checking them, and what to say or do then.

The file may be of the wrong kind, or require what the process lacks. An older build of it may be
mapped. The user may supply symbols that could not take effect. Opening imports this only then.
"""

import ctypes
import functools
import itertools
import os
from collections import abc

from pyrtmod.binary import Binary, Signature, Tables, open_regular
from pyrtmod.dso.mappings import Mapping, Request
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem, cannot_load, warn

_SYSTEMS = {"ELF": "Linux", "PE": "Windows", "Mach-O": "macOS"}
_ROLE_REMEDIES = {
    "object file": "link it first: cc -shared -o libname.so name.o",
    "executable": "run it, or build its code with -shared -fPIC",
}
# UBSan is not among them: its runtime loads at any time.
_FLAGS = {"asan": "address", "hwasan": "hwaddress", "tsan": "thread", "lsan": "leak"}
# What each level of the x86-64 psABI adds, as /proc/cpuinfo spells it.
_LEVELS = {
    2: "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    3: "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    4: "avx512f avx512bw avx512cd avx512dq avx512vl",
}
_STALE_REMEDY = "use load_module(path, reloadable=True) to pick up new builds"


def header_problem(binary: Binary, own_processor: str) -> Problem:
    header = binary.header
    if header is None:
        from pyrtmod.binary.impostors import describe_other

        what, remedy = describe_other(binary.head)
        return Problem("not-a-library", f"it is {what}, not a shared library", remedy)
    if header.format != system.format:
        return Problem(
            "wrong-format",
            f"it is a {_SYSTEMS[header.format]} file ({header.format}, {header.processor}), "
            f"and this system loads {system.format}",
            f"get a build for {_SYSTEMS[system.format]}",
        )
    if header.role != "library":
        what = f"{'an' if header.role[0] in 'eo' else 'a'} {header.role}"
        remedy = _ROLE_REMEDIES.get(header.role, "give the path of a compiled library")
        return Problem("not-a-library", f"it is {what}, not a shared library", remedy)
    cause = f"it was built for {header.processor}, and this Python runs on {own_processor}"
    return Problem("wrong-processor", cause, f"get a build for {own_processor}")


def requirement_problem(tables: Tables) -> Problem | None:
    if tables.may_be_sanitized and (problem := _sanitizer_problem(tables)):
        return problem
    if tables.has_packed_relocations and system.ignores_packed_relocations():
        return Problem(
            "packed-relocations",
            "it has packed relocations (DT_RELR), on which this version of musl would crash",
            "use musl 1.2.4 or newer, or a build linked without -z pack-relative-relocs",
        )
    own = x86_level() if tables.x86_level > 1 else None
    if own is None or tables.x86_level <= own:
        return None
    needed, name = f"x86-64-v{tables.x86_level}", f"x86-64-v{own}" if own > 1 else "x86-64"
    return Problem(
        "newer-processor",
        f"it was built for a newer processor: it needs {needed}, and this one is {name}",
        f"get a build for this processor, or rebuild it with -march={name}",
    )


def _sanitizer_problem(tables: Tables) -> Problem | None:
    """gcc links the runtime. Clang leaves it to the program, so only an import shows the need."""
    imports = {symbol.name for symbol in tables.imports() if not symbol.weak}
    libraries = (*tables.needed, tables.soname or "")
    for short, flag in _FLAGS.items():
        prefixes = f"lib{short}.so", f"libclang_rt.{short}"
        runtime = next((name for name in libraries if name.startswith(prefixes)), None)
        entry = f"__{short}_init"
        if not runtime and entry not in imports:
            continue
        if system.symbol(system.global_scope, entry) or (runtime and _may_come_late(runtime)):
            continue
        preload = runtime or f"$(clang -print-file-name=libclang_rt.{short}-$(uname -m).so)"
        options = " ASAN_OPTIONS=detect_leaks=0" if short == "asan" else ""
        relation = "belongs to" if runtime and runtime == tables.soname else "was built with"
        return Problem(
            "sanitizer",
            f"it {relation} -fsanitize={flag}, whose runtime must be loaded before all else",
            f"start Python as: LD_PRELOAD={preload}{options} python ...",
            "or rebuild it without that flag",
        )
    return None


def _may_come_late(runtime: str) -> bool:
    options = os.environ.get("ASAN_OPTIONS", "")
    is_waived = any(f"verify_asan_link_order={no}" in options for no in ("0", "false", "no"))
    return system.is_mapped(runtime) or (is_waived and "asan" in runtime)


@functools.cache
def x86_level() -> int | None:
    """The N of this processor's x86-64-vN, if the system tells."""
    try:
        with open("/proc/cpuinfo") as file:
            flags = set(next(line for line in file if line.startswith("flags")).split())
    except (OSError, StopIteration):
        return None
    lacking = (level for level, added in _LEVELS.items() if not flags.issuperset(added.split()))
    return min(lacking, default=max(_LEVELS) + 1) - 1


def warn_of_float_mode(path: str, began_to_flush: bool) -> None:
    change, remedy = "changed the floating-point mode", "it should set that within its calls"
    if began_to_flush:
        change = "made the processor flush subnormal numbers to zero, in Python too"
        remedy = "link it without -ffast-math or -Ofast"
    warn(f"loading {path} or a dependency {change}. The mode was put back; {remedy}.")


def warn_of_old_build(path: str) -> None:
    warn(f"{path} changed on disk while the old build is still mapped, so the old code will run; {_STALE_REMEDY}")


def refuse_if_damaged(mapping: Mapping, signature: Signature | None) -> None:
    """`signature` is that of the mapped inode, which was written to or merely touched."""
    path = mapping.file
    assert signature and mapping.signature
    is_resized = signature[2] != mapping.signature[2]
    if system.is_mapped(mapping.path) and (is_resized or system.lost_relocations(mapping.path)):
        warn(f"{path} changed on disk while the old build is still mapped; {_STALE_REMEDY}")
        cause = "it was overwritten in place while mapped, so its code in memory is damaged"
        remedy = "restart Python, which may crash on its way out"
        raise cannot_load(path, Problem("overwritten", cause, remedy))


def gives_way(mapping: Mapping, signature: Signature | None, request: Request) -> bool:
    """An mapping that all its users dropped must not stand in the way of a different load."""
    if not signature or mapping.is_global:  # global symbols would win over those of a successor
        return False
    if request.symbols and request.symbols != mapping.symbols:
        return True
    return not request.copy and signature != mapping.signature and not mapping.is_same_file(signature)


def name_successor(mapping: Mapping, earlier: list[Mapping]) -> None:
    """Give `mapping` a path that the system loader will not take for one of `earlier`.

    The loader knows a library by its name and by its inode. So a new file needs only a new
    spelling, which keeps its `$ORIGIN`, and a file that is mapped already needs a copy.
    """
    generation = len(earlier)
    is_new_file = not any(old.is_same_file(mapping.signature) for old in earlier)
    if is_new_file and (spelling := system.respell(mapping.file, generation)):
        mapping.path = spelling
        return
    from pyrtmod.dso import cache

    # The cache names files by content, so a mark at the end keeps this copy apart from others.
    mark = [os.fsencode(f"{mapping.file}:{generation}")]
    with open_regular(mapping.file) as file:
        digest = cache.digest_of(itertools.chain(cache.chunks_of(file), mark))
        mapping.path, entry = cache.store(digest, itertools.chain(cache.chunks_of(file), mark))
    entry.close()
    mapping.is_copy = True


def addresses_of(symbols: abc.Mapping[str, object]) -> dict[str, int]:
    if not hasattr(symbols, "items"):
        raise TypeError(f"symbols must map names to addresses, not be {type(symbols).__name__}")
    addresses = {}
    for name, value in symbols.items():
        if not isinstance(name, str) or not name or "\0" in name:
            raise ValueError(f"symbols: {name!r} is not a symbol name")
        if isinstance(value, (ctypes._CFuncPtr, ctypes.c_void_p, ctypes._Pointer)):  # type: ignore[attr-defined]
            value = ctypes.cast(value, ctypes.c_void_p).value or 0
        if not isinstance(value, int) or isinstance(value, bool):
            hint = "; wrap it in ctypes.CFUNCTYPE(...) to give its C signature"
            raise TypeError(
                f"symbols[{name!r}] must be a ctypes function or an address, "
                f"not {type(value).__name__}{hint if callable(value) else ''}"
            )
        if not value or ctypes.c_size_t(value).value != value:
            raise ValueError(f"symbols[{name!r}]: {value} is not a usable address")
        addresses[name] = value
    return addresses


def require_effect(request: Request, mapping: Mapping) -> None:
    """Refuse or warn if the library would not get the request's symbols."""
    if not system.supplies_symbols:
        cause = "symbols= needs Linux with musl, or with glibc 2.28 or newer"
        remedy = "pass callbacks as arguments instead"
        raise cannot_load(request.path, Problem("unsupported", cause, remedy))
    if mapping.symbols != request.symbols and system.is_mapped(mapping.path):
        cause = "it is already mapped with other symbols, and a process maps a file only once"
        remedy = "close the other user of this library first, or load a copy of the file"
        raise cannot_load(request.path, Problem("already-mapped", cause, remedy))
    for name, address in request.symbols.items():
        rival = system.symbol(system.global_scope, name)
        if rival not in (None, address) and not request.deepbind:
            warn(f"symbols[{name!r}] loses to a global symbol of that name; pass deepbind=True")
