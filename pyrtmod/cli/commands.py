"""What each command does, from its parsed arguments to what it prints or writes."""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import io
import itertools
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import pyrtmod
from pyrtmod import registry
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.preprocess import tokenize
from pyrtmod.cabi.types import VOID, Char, CType, Enum, Pointer, Record, WideChar
from pyrtmod.cabi.types.functions import NativeFunction
from pyrtmod.dso.search import search_folders
from pyrtmod.errors import plural, printable, warn

if TYPE_CHECKING:
    from pyrtmod.load.inspection import Dependency, FileReport, Report

_OUTPUT = re.compile(r"(?P<path>.+\.npy)=(?P<dtype>\w+)(?::(?P<shape>.*))?", re.IGNORECASE)
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def call(options: argparse.Namespace) -> int:
    settings = {"abi": options.abi, "timeout": options.timeout, "search": options.search}
    settings["isolated"] = options.isolated or bool(options.timeout)
    given = {name: value for name, value in settings.items() if value}
    module: Any = pyrtmod.load_module(options.library, **given, **_header_options(options))
    function = _find(module, options)
    if not callable(function):  # a constant or a variable
        if options.arguments or options.output:
            raise ValueError(f"{options.function} is not a function; name it alone to print it")
        print(_shown(function))
        return 0
    types, result_type = _c_types(function, module, options.arguments)

    input_names = getattr(function, "input_names", ())
    values = []
    outputs: list[tuple[str, Any]] = []
    named: dict[str, Any] = {}
    for index, word in enumerate(options.arguments):
        name, separator, rest = word.partition("=")
        is_text = bool(types) and _is_text(types[index][0])
        if not is_text and (output := _OUTPUT.fullmatch(word)):
            array = pyrtmod.empty(_shape(output["shape"], word), output["dtype"])
            outputs.append((output["path"], array))
            values.append(array)
        elif separator and input_names and (name in input_names or name.isidentifier()):
            if name in named:
                raise ValueError(f"the input {name!r} is given twice")
            named[name] = _value(rest)
        else:
            values.append(_c_value(word, *types[index], module) if types else _value(word))
    paths = [path for path, _ in outputs] + options.output
    targets = [os.path.realpath(path) for path in paths if not _is_stream(path)]
    if len(set(targets)) < len(targets):
        raise ValueError("one file is named for two results")
    for path in paths:
        _numpy()  # before the call, whose results would be lost
        _require_writable(path)

    result = function(*values, **named)
    for word, value in zip(options.arguments, values, strict=False):
        if not named and hasattr(value, "tobytes") and value.tobytes() != _value(word).tobytes():
            shown = printable(word)
            warn(f"the call wrote to {shown}, which is not saved; write {shown}=DTYPE:SHAPE")
    if options.output:
        results = result if isinstance(result, tuple) else () if result is None else (result,)
        if len(results) != len(options.output):
            raise ValueError(f"the function has {len(results)} result(s), but -o names {len(options.output)}")
        outputs += zip(options.output, results, strict=True)
    elif result is not None or result_type not in (None, VOID):
        print(_shown(result, result_type))
    _write_all(outputs, _save_array)
    return 0


def bind(options: argparse.Namespace) -> int:
    from pyrtmod.bindings.writer import bindings_source

    output, folder = options.output, os.curdir
    if output is not None:
        _require_writable(output)
        if os.path.realpath(output) in map(os.path.realpath, [options.library, *options.header]):
            raise ValueError(f"cannot write {printable(output)}: it is one of the inputs")
        if not _is_stream(output):
            folder = os.path.dirname(os.path.realpath(output))
    source = bindings_source(options.library, _header_options(options), folder, options.search).encode()
    if output is None:
        sys.stdout.buffer.write(source)
    else:
        _write_all([(output, source)], lambda file, content: file.write(content))
    return 0


def _header_options(options: argparse.Namespace) -> dict[str, Any]:
    """Those that were given, as `load_module` takes them."""
    parts = (word.partition("=") for word in options.defines)
    defines = {name: value if separator else "1" for name, separator, value in parts}
    given = {"header": options.header, "include_dirs": options.include_dirs, "defines": defines}
    return {name: value for name, value in given.items() if value}


def _find(module: Any, options: argparse.Namespace) -> Any:
    name = options.function
    if not name.replace(".", "_").isidentifier():
        return module.declare(name)
    if not _header_options(options):
        return module[name]
    definitions = module.scope.definitions
    if name in module and name not in definitions.index and name not in definitions.macros:
        return module[name]  # such as a kernel
    found = getattr(module.c, name)
    if isinstance(found, type):
        raise ValueError(f"{name} is a type, not a function")
    return found


def _c_types(function: Any, module: Any, arguments: list[str]) -> tuple[list[tuple[CType | None, str]], CType | None]:
    """The type and label of each argument, and the result's type. What is not C has none."""
    if declaration := getattr(function, "declaration", None):
        declaration.require_count(arguments)
        types = itertools.chain(declaration.parameters, itertools.repeat(None))
        labels = map(declaration.label, range(len(arguments)))
        return list(zip(types, labels, strict=False)), declaration.result
    name = getattr(function, "__name__", "")
    if isinstance(module, CModule) and name in module.scope.definitions.macros:
        from pyrtmod.cabi.macros import forwarded_types

        forwarded, result = forwarded_types(name, len(arguments), module.scope)
        return [(type, f"{name}() argument {i}") for i, type in enumerate(forwarded, 1)], result
    return [], None


def _shape(text: str | None, word: str) -> list[int]:
    lengths = re.split(r"[x,]", text) if text else []
    if not all(map(str.isdecimal, lengths)):
        raise ValueError(f"cannot read the shape in {word!r}; write it as in y.npy=float32:8x3")
    return [int(length) for length in lengths]


def _shown(value: Any, type: CType | None = None) -> str:
    if isinstance(value, tuple):
        return "\n".join(map(_shown, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, pyrtmod.Tensor):
        return str(_numpy().asarray(value))
    if isinstance(value, (ctypes._Pointer, ctypes.c_void_p)):
        return hex(ctypes.cast(value, ctypes.c_void_p).value or 0)
    if isinstance(value, NativeFunction):
        return hex(value.address)
    if isinstance(type, Pointer) and isinstance(value, int):
        return hex(value)
    if isinstance(type, Enum):
        names = [name for name, number in type.enumerators.items() if number == value]
        return f"{value} ({names[0]})" if names else str(value)
    return "NULL" if value is None else str(value)


def _value(word: str) -> Any:
    if word.lower().endswith(".npy"):
        return _load_array(word)
    for parse in (int, lambda text: int(text, 0), float):
        with contextlib.suppress(ValueError):
            return parse(word)
    return _WORDS.get(word.lower(), word)


def _is_text(type: CType | None) -> bool:
    return isinstance(type, Pointer) and isinstance(type.target, (Char, WideChar)) and type.const


def _c_value(word: str, type: CType | None, label: str, module: CModule) -> Any:
    """`type` is None where C does not say: after `...`, and for some arguments of macros."""
    if type is None:
        return _untyped(word, module)
    if isinstance(type, Pointer):
        return _pointer(word, type, label, module)
    if isinstance(type, Record):
        raise ValueError(f"{label}: a structure cannot be given on the command line")
    plain = _value(word)
    if not isinstance(plain, str) or (isinstance(type, (Char, WideChar)) and len(word) <= 1):
        return plain
    return _constant(word, module, f"{label}: expected a number")


def _untyped(word: str, module: CModule) -> Any:
    plain = _value(word)
    if not isinstance(plain, str):
        return plain
    if len(word) > 1 and word[0] == word[-1] == '"':
        return word[1:-1]
    if all(name.strip().isidentifier() for name in word.split("|")):
        with contextlib.suppress(ValueError):
            return _constant(word, module, "")
    return word


def _pointer(word: str, type: Pointer, label: str, module: CModule) -> Any:
    if word == "NULL":
        return None
    if word.lower().endswith(".npy") and not _is_text(type):
        return _value(word)
    if isinstance(type.target, WideChar):
        return word
    if type.target is VOID or type.target.is_byte:
        return os.fsencode(word) if type.const else bytearray(os.fsencode(word) + b"\0")
    expected = f"{label}: expected a .npy file or NULL"
    if not word.isidentifier():  # a number would be taken for an address
        raise ValueError(f"{expected}, not {word!r}")
    return _constant(word, module, expected)


def _constant(word: str, module: CModule, expected: str) -> Any:
    """The value of a C expression over the module's enumerators and macros."""
    from pyrtmod.cabi.macros import constant_or_type
    from pyrtmod.cabi.preprocess.macros import expand

    macros = module.scope.definitions.macros
    try:
        found = constant_or_type(expand(tokenize(word), macros), module)
    except ValueError as error:
        reason = f": {error}" if macros else ""  # without a header, it was hardly meant as C
        raise ValueError(f"{expected}, not {word!r}{reason}") from None
    if found is not None and not isinstance(found, (int, float)):
        raise ValueError(f"{expected}, not {word!r}")
    return found


# The files that they read and write


def _is_stream(path: str) -> bool:
    """Whether it is a pipe or a device, which is written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _require_writable(path: str) -> None:
    target = os.path.realpath(path)
    if not _is_stream(path) and (os.path.isdir(target) or not os.path.isdir(os.path.dirname(target))):
        raise ValueError(f"cannot write {printable(path)}: its folder is missing, or it is one")


def _write_all(outputs: Sequence[tuple[str, Any]], write: Callable[[BinaryIO, Any], object]) -> None:
    """Each file is written beside its place, and all are moved there only when all are whole."""
    partials: dict[str, str] = {}
    streams = []
    try:
        for path, value in outputs:
            if _is_stream(path):
                content = io.BytesIO()  # NumPy cannot write to what has no position
                write(content, value)
                streams.append((path, content))
                continue
            target = os.path.realpath(path)  # a symbolic link stays one
            partial = partials[target] = f"{target}.{os.getpid()}.partial"
            with open(partial, "wb") as file:
                if os.path.exists(target):
                    shutil.copymode(target, partial)
                write(file, value)
        for path, content in streams:
            with open(path, "wb") as file:
                file.write(content.getbuffer())
        for target, partial in partials.items():
            os.replace(partial, target)
    finally:
        for leftover in partials.values():
            with contextlib.suppress(OSError):
                os.remove(leftover)


def _numpy() -> Any:
    try:
        return __import__("numpy")
    except ImportError:
        raise ValueError(".npy files and array results need NumPy: pip install numpy") from None


def _load_array(path: str) -> Any:
    load = _numpy().load
    try:
        with open(path, "rb") as file:
            head = file.peek()
            if not head:
                raise ValueError("it is empty")
            if head.startswith(b"PK"):
                raise ValueError("it is an .npz archive; write one of its arrays with numpy.save")
            if not head.startswith(b"\x93NUMPY"):  # NumPy would take it for a pickle
                raise ValueError(
                    "it is not in NumPy's binary .npy format; write it with numpy.save, "
                    "after numpy.loadtxt if it is text"
                )
            return load(file, allow_pickle=False)
    except (OSError, EOFError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read {printable(path)}: {cause}") from None


def _save_array(file: BinaryIO, value: Any) -> None:
    _numpy().save(file, _numpy().asarray(value), allow_pickle=False)


_MAX_LISTED = 40


def inspect(options: argparse.Namespace) -> int:
    if options.package is None:
        report = pyrtmod.inspect_library(options.library, search=options.search)
        fields, lines = _fields(report) | {"loadable": report.loadable}, _lines(report)
    else:
        from pyrtmod.load.inspection import inspect_package

        name = options.package
        files = inspect_package(name, search_folders("inspect", options.search))
        fields, lines = ({"package": name, "files": [*map(_fields, files)]}, _package_lines(name, files))
        fields["loadable"] = not any(file.fails for file in files)
    print(json.dumps(fields, indent=2) if options.json else "\n".join(map(printable, lines)))
    return 0 if fields["loadable"] else 1


def _fields(report: Report | FileReport) -> dict[str, Any]:
    return vars(report) | {
        "dependencies": [vars(dependency) for dependency in report.dependencies],
        "problems": [{"kind": p.kind, "message": p.message} for p in report.problems],
    }


def _package_lines(name: str, reports: list[FileReport]) -> Iterator[str]:
    """A cause that many files share is spelled out for the first only."""
    yield f"{name}: {plural(len(reports), 'native file')}"
    explained = set()
    for report in reports:
        if report.problems:
            yield report.path
        for problem in report.problems:
            cause, *details = problem.message.split("\n")
            yield f"  {'skipped' if report.skipped else 'problem'} [{problem.kind}]: {cause}"
            is_shared = problem.kind == "missing-dependency" and cause in explained
            if not report.skipped and not is_shared:
                yield from (f"  {line}" for line in details)
            explained.add(cause)
    failing = sum(report.fails for report in reports)
    yield f"{plural(failing, 'file')} would not load" if failing else "no problem was found"


def _lines(report: Report) -> Iterator[str]:
    from pyrtmod.load.inspection import UNUSABLE

    yield report.path
    if report.format:
        yield f"format: {report.format}, {report.processor}"
    if report.abi:
        yield f"calling convention: {report.abi} ({registry.ABIS[report.abi][0]})"
    if report.abi != "c":
        functions = report.functions.items()
        yield from _section("functions", [n if i is None else f"{n}({', '.join(i)})" for n, i in functions])
    yield from _section("exports", report.exports)
    if report.dependencies:
        yield "dependencies:"
        is_foreign = any(p.kind in ("wrong-processor", "wrong-format") for p in report.problems)
        yield from _tree(report.dependencies, is_searched=not is_foreign)
    yield from _section("unresolved symbols", report.unresolved)
    for problem in report.problems:
        yield from f"problem [{problem.kind}]: {problem.message}".split("\n")
    unusable = sum(problem.kind == UNUSABLE for problem in report.problems)
    if not report.loadable:
        yield "it would not load"
    elif unusable:
        yield f"it would load, but {plural(unusable, 'function')} cannot run"
    else:
        yield "it would load"


def _section(title: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield f"{title} ({len(items)}):"
        yield from (f"  {item}" for item in items[:_MAX_LISTED])
    if len(items) > _MAX_LISTED:
        yield f"  and {len(items) - _MAX_LISTED} more, which --json lists"


def _tree(dependencies: list[Dependency], is_searched: bool) -> Iterator[str]:
    """Each library once, under the first that needs it."""
    children: dict[str, list[Dependency]] = {}
    for dependency in dependencies:
        children.setdefault(dependency.needed_by, []).append(dependency)
    pending = [(1, child) for child in reversed(children.pop(dependencies[0].needed_by))]
    while pending:
        depth, entry = pending.pop()
        where = " => not found" if is_searched else ""
        if entry.path:
            where = f" => {entry.path} ({entry.found_by})"
        yield "  " * depth + entry.name + where
        pending += [(depth + 1, child) for child in reversed(children.pop(entry.name, []))]


def plugins(options: argparse.Namespace) -> int:
    found = pyrtmod.discover_plugins()
    width = max((len(plugin.name) for plugin in found), default=0)
    for plugin in found:
        print(printable(f"{plugin.name:{width}}  {plugin.origin}"))
    if not found:
        print("no plugins were found")
    return 0


def cache(options: argparse.Namespace) -> int:
    from pyrtmod.dso import cache as store

    if options.clear:
        print(f"removed {store.clear()} file(s)")
    entries = store.entries()
    folder = printable(store.folder())
    total = sum(status.st_size for _, status in entries)
    print(f"{folder}: {len(entries)} file(s), {total} of at most {store.MAX_BYTES} bytes")
    for path, status in entries:
        print(f"  {os.path.basename(path)}  {status.st_size}")
    return 0
