"""Turn whatever is wrong with a model's file, or a document in it, into a LoadError."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

from pyrtmod.arrays.dlpack import MAX_DIMENSIONS
from pyrtmod.binary.reader import open_regular
from pyrtmod.dso.paths import access_problem
from pyrtmod.errors import LoadError, cannot_load
from pyrtmod.tvm.serialization import malformed

Shape = tuple[int, ...]


@contextlib.contextmanager
def opened(path: str) -> Iterator[IO[bytes]]:
    """Whatever is wrong with the file comes out as a LoadError that names it."""
    try:
        with open_regular(path) as stream, checking("it"):
            yield stream
    except LoadError as error:
        if error.path is not None:  # perhaps another file, which this one names
            raise
        raise cannot_load(path, *error.problems) from None
    except OSError as error:
        raise cannot_load(path, access_problem(path, error)) from None


@contextlib.contextmanager
def checking(what: str) -> Iterator[None]:
    """Around code that takes a parsed document to have the form that it should."""
    try:
        yield
    except KeyError as error:
        raise malformed(what, f"it lacks the key {error}") from None
    except (ValueError, TypeError, IndexError, AttributeError, EOFError, RecursionError) as error:
        raise malformed(what, str(error)) from None


def checked(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, not {value!r:.40}")
    return value


def shape_from(lengths: Any) -> Shape:
    if not isinstance(lengths, (list, tuple)):
        raise ValueError(f"{lengths!r:.40} is not a shape")
    if len(lengths) > MAX_DIMENSIONS:
        raise ValueError(f"a shape has {len(lengths)} dimensions")
    return tuple(checked(length, int) for length in lengths)


def by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A dict of them, which refuses a name that comes twice."""
    named = {}
    for name, value in pairs:
        if name in named:
            raise malformed("it", f"it has the name {name!r} twice")
        named[name] = value
    return named
