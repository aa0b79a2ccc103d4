"""Straight-line code for a C function's usual arguments; all others take the general path."""

from __future__ import annotations

import ctypes

from pyrtmod.function import specialize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.cabi.declaration import Declaration
    from pyrtmod.dso.library import Lease

_TEMPLATE = """
def call({parameters}):
    claim = lease.claim{borrows}
    if claim is not None and not claim.image.calls_back{conditions}:
        return native({arguments}){finish}
    return general({names})
"""


def with_fast_path(
    lease: Lease, declaration: Declaration, native: Callable[..., Any], general: Callable[..., Any]
) -> Callable[..., Any]:
    types = {f"arg{index}": type for index, type in enumerate(declaration.parameters, 1)}
    steps = [step for name, type in types.items() if (step := type.fast_step(name))]
    if declaration.release or declaration.errno or len(steps) < len(types):
        return general
    names, result = ", ".join(types), declaration.result.result_ctype()
    source = _TEMPLATE.format(
        parameters=f"{names}, /" if names else "",
        conditions="".join(f" and {condition}" for _, condition, _ in steps),
        borrows="".join(borrow for borrow, _, _ in steps),
        arguments=", ".join(argument for _, _, argument in steps),
        finish=" or None" if result and issubclass(result, ctypes._Pointer) else "",
        names=names,
    )
    helpers = {f"as_{name}": type.fast_converter() for name, type in types.items()}
    helpers.update(byref=ctypes.byref, first_byte=ctypes.c_char.from_buffer)
    helpers.update(lease=lease, native=native, general=general)
    call = specialize(source, helpers)
    call.__name__ = call.__qualname__ = declaration.name  # Python checks the count itself
    return call
