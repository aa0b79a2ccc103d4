"""Straight-line code for a C call, for the classes of arguments that it has been given before.

The general path takes several microseconds. Each time it accepts a class that is new for a parameter,
that parameter's conversion is asked for a `Shortcut`, and the function is written again with one more
branch. Anything else, errors included, falls through to the general path.
"""

from __future__ import annotations

import ctypes

from pyrtmod.cabi.ffi.conversion import Shortcut
from pyrtmod.cabi.ffi.handles import PointerHandle
from pyrtmod.cabi.ffi.pointers import PointerConversion
from pyrtmod.function import specialize
from pyrtmod.process.failures import failed, raise_failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    from pyrtmod.cabi.ffi.prototypes import Prototype
    from pyrtmod.dso.library import LibraryHandle

_MOST_BRANCHES = 6  # for one parameter
_REFUSALS = "(TypeError, ValueError, OverflowError, BufferError)"
# A handle is taken into use before it is asked whether it is closed. See `Resource`.
_HANDLE = (
    "(resource := {value}.__resource__).kind == {kind} "
    "and not (used{position} := resource).users.append(None) and not resource.closed"
)


class FastCall:
    def __init__(self, prototype: Prototype, library_handle: LibraryHandle, native: Any) -> None:
        self._prototype = prototype
        self._library_handle = library_handle
        self._native = native
        self._branches: list[list[tuple[type, Shortcut]]] = [[] for _ in prototype.parameters]
        self._is_written = False

    def learn(self, values: Sequence[Any]) -> bool:
        """Take note of arguments that were accepted. True if the function should be written again."""
        factors = (factor for length in self._prototype.lengths.values() for factor in length.factors)
        if not all(isinstance(values[factor], int) for factor in factors):  # only an int multiplies without wrapping
            return False
        new = []
        for branches, conversion, value in zip(
            self._branches, self._prototype.conversions.parameters, values, strict=True
        ):
            is_handle = type(value) is PointerHandle
            shortcut = _shortcut_for_handle(conversion.type, value) if is_handle else conversion.shortcut(value)
            if shortcut is None:
                return False
            is_known = any(cls is type(value) and _are_same(known, shortcut) for cls, known in branches)
            if not is_known and len(branches) < _MOST_BRANCHES:
                new.append((branches, (type(value), shortcut)))
        for branches, branch in new:
            branches.append(branch)
        was_written, self._is_written = self._is_written, True
        return bool(new) or not was_written

    def write(self, general: Callable[..., Any], make_handle: Callable[..., Any]) -> Callable[..., Any]:
        """`make_handle(reference, converted, values)` makes the call if its result is to be released."""
        helpers = {
            "library_handle": self._library_handle, "native": self._native, "general": general,
            "failed": failed, "raise_failure": raise_failure,
        }  # fmt: skip
        positions = range(len(self._branches))
        values = "".join(f"value{position}, " for position in positions)
        # Numbers come first, since the check of a pointer may need one as its length.
        pointers = [p for p in positions if isinstance(self._prototype.conversions.parameters[p], PointerConversion)]
        ordered = [*(position for position in positions if position not in pointers), *pointers]
        body = [line for position in ordered for line in self._conversion(position, helpers)]
        body += self._call(values, make_handle, helpers)
        # The reference keeps the library mapped meanwhile, and `break` leaves for the general path.
        lines = ["reference = library_handle.reference", "while reference is not None:", *_indented(body)]
        with_handles = [p for p in positions if any(cls is PointerHandle for cls, _ in self._branches[p])]
        for position in with_handles:
            lines = _using_handle(f"used{position}", lines)
        lines = [f"def call({values and values + '/'}):", *_indented([*lines, f"return general({values})"])]
        call = specialize("\n" + "\n".join(lines) + "\n", helpers)
        call.__name__ = call.__qualname__ = self._prototype.name  # Python checks the count itself
        return call

    def _conversion(self, position: int, helpers: dict[str, Any]) -> list[str]:
        value, lines = f"value{position}", list[str]()
        for number, (cls, shortcut) in enumerate(list(self._branches[position])):
            names = {name: f"{name}{position}_{number}" for name in (*shortcut.helpers, "class")}
            helpers.update({names[name]: helper for name, helper in (shortcut.helpers | {"class": cls}).items()})
            test = f"{value} is None" if cls is type(None) else f"type({value}) is {names['class']}"
            conditions = " and ".join(filter(None, [test, shortcut.condition, *self._checks(position, shortcut)]))
            branch = [f"{'elif' if lines else 'if'} {conditions}:", f"    c{position} = {shortcut.argument}"]
            lines += (line.format(value=value, position=position, **names) for line in branch)
        lines += "else:", "    break"
        if any(shortcut.may_raise for _, shortcut in self._branches[position]):
            lines = ["try:", *_indented(lines), f"except {_REFUSALS}:", "    break"]
        return lines

    def _checks(self, position: int, shortcut: Shortcut) -> Iterator[str]:
        """What the prototype asks of a pointer."""
        if shortcut.may_be_null and position in self._prototype.signature.nonnull:
            yield "{value}"
        if shortcut.size and (length := self._prototype.lengths.get(position)):
            factors = [f"value{factor}" for factor in length.factors]
            unit = length.elements * length.element_size
            yield f"{' * '.join(factors if unit == 1 and factors else [*factors, str(unit)])} <= {shortcut.size}"

    def _call(self, values: str, make_handle: Callable[..., Any], helpers: dict[str, Any]) -> list[str]:
        prototype, result = self._prototype, self._prototype.conversions.result
        converted = "".join(f"c{position}, " for position in range(len(self._branches)))
        if prototype.release:
            helpers["make_handle"] = make_handle
            return [f"return make_handle(reference, ({converted}), ({values}))"]
        lines = []
        if prototype.errno:
            helpers["set_errno"] = ctypes.set_errno
            lines.append("set_errno(0)")
        if not result.reading:
            helpers["read"] = result.from_c
        lines += "try:", f"    raw = native({converted})", "finally:", "    if failed:", "        raise_failure()"
        return [*lines, "return " + (result.reading or "read({raw}, library_handle)").format(raw="raw")]


def _shortcut_for_handle(pointer: Any, handle: PointerHandle) -> Shortcut | None:
    resource = handle.__resource__
    if resource.size is not None and pointer.is_text and pointer.const:
        return None  # whether the string ends depends on what the memory holds
    size = "" if resource.size is None else "resource.size"
    return Shortcut(_HANDLE, "resource.argument", size=size, kind=resource.kind)


def _are_same(known: Shortcut, new: Shortcut) -> bool:
    """Of two for one class. They can differ only in their conditions, and in what those compare with."""
    compared = [name for name in new.helpers if f"{{{name}}}" in new.condition]
    return known.condition == new.condition and all(known.helpers[name] == new.helpers[name] for name in compared)


def _using_handle(used: str, lines: list[str]) -> list[str]:
    done = [f"if {used} is not None:", f"    {used}.users.pop()", f"    if {used}.closed:", f"        {used}.settle()"]
    return [f"{used} = None", "try:", *_indented(lines), "finally:", *_indented(done)]


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]
