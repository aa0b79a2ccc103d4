"""Straight-line code for a C function's usual arguments; all others take the general path."""

from __future__ import annotations

import ctypes

from pyrtmod.cabi.types import Pointer
from pyrtmod.function import specialize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.cabi.calls import Caller
    from pyrtmod.cabi.declaration import Declaration

_TEMPLATE = """
def call({parameters}):
    claim = lease.claim{borrows}
    if claim is not None and not claim.image.calls_back{conditions}:
        return {result}
    return general({names})
"""


def with_fast_path(caller: Caller) -> Callable[..., Any]:
    lease, declaration, general = caller.lease, caller.declaration, caller.call
    if declaration.release or declaration.errno or declaration.signature.variadic:
        return general
    types = {f"arg{index}": type for index, type in enumerate(declaration.parameters, 1)}
    steps = [step for name, type in types.items() if (step := type.fast_step(name))]
    if len(steps) < len(types):
        return general
    conditions = [condition for _, condition, _ in steps]
    conditions += _length_conditions(declaration, steps)
    if caller.must_pin:  # the first call does that, on the general path
        conditions.append("not caller.must_pin")
    names, read = ", ".join(types), declaration.result.result_reader(lease)
    result = f"native({', '.join(argument for _, _, argument in steps)})"
    if read:
        result = f"read({result})"
    elif issubclass(declaration.result.result_ctype() or object, ctypes._Pointer):
        result += " or None"
    source = _TEMPLATE.format(
        parameters=f"{names}, /" if names else "",
        conditions="".join(f" and {condition}" for condition in conditions),
        borrows="".join(borrow for borrow, _, _ in steps),
        result=result,
        names=names,
    )
    helpers = {f"as_{name}": type.fast_converter() for name, type in types.items()}
    helpers.update(byref=ctypes.byref, first_byte=ctypes.c_char.from_buffer)
    helpers.update(lease=lease, native=caller.native, general=general, read=read, caller=caller)
    call = specialize(source, helpers)
    call.__name__ = call.__qualname__ = declaration.name  # Python checks the count itself
    return call


def _length_conditions(declaration: Declaration, steps: list[tuple[str, str, str]]) -> list[str]:
    """That each counted buffer is long enough. A bare address has no length to check."""
    conditions = []
    for index, parameter in enumerate(declaration.signature.parameters):
        borrows = steps[index][0]
        if parameter.counted_by and borrows and isinstance(parameter.type, Pointer):
            name = f"arg{index + 1}"
            factors = [f"arg{factor + 1}" for factor in parameter.counted_by]
            size = f"len({name}) if type({name}) is bytes else memoryview({name}).nbytes"
            unit = parameter.type.row * parameter.type.element_size
            conditions.append(f"{' * '.join(factors)} * {unit} <= ({size})")
    return conditions
