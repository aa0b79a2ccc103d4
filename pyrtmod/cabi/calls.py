"""Call a declared C function: convert and check the arguments, call, and finish the result."""

from __future__ import annotations

import ctypes

from pyrtmod.arrays import loans
from pyrtmod.arrays.tensor import lend
from pyrtmod.cabi.callbacks import callback_for, guarded
from pyrtmod.cabi.fast_path import with_fast_path
from pyrtmod.cabi.releasers import Releaser, releaser_for
from pyrtmod.cabi.types import Pointer
from pyrtmod.errors import ARGUMENT_ERRORS, ClosedError, in_context
from pyrtmod.function import Function
from pyrtmod.resources.handles import Handle, InUse, owner_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.arrays.tensor import Tensor
    from pyrtmod.cabi.callbacks import Callback
    from pyrtmod.cabi.declaration import Declaration
    from pyrtmod.cabi.types import Signature
    from pyrtmod.dso.images import LibraryClaim
    from pyrtmod.dso.library import Lease


def make_function(lease: Lease, declaration: Declaration, address: int) -> Function:
    caller = _Caller(lease, declaration, address)
    call = with_fast_path(lease, declaration, caller.native, caller.call)
    doc = declaration.prototype.strip()
    return Function(declaration.name, call, caller.bind, doc, declaration=declaration)


class Arguments:
    """The converted arguments of one call, and what must be kept or done for them."""

    def __init__(
        self, declaration: Declaration, claim: LibraryClaim, values: tuple[Any, ...]
    ) -> None:
        declaration.require_count(values)
        self.claim = claim
        self.converted: list[Any] = []
        self.kept: list[object] = []
        self.handles: list[tuple[int, Handle]] = []
        self.callbacks: list[Callback] = []
        self.to_lend: list[tuple[int, Tensor, bool]] = []
        try:
            for type, value in zip(declaration.parameters, values, strict=True):
                self.converted.append(type.to_c(value, self))
        except ARGUMENT_ERRORS as error:
            raise in_context(error, declaration.labels[len(self.converted)]) from None

    def add_handle(self, handle: Handle) -> None:
        self.handles.append((len(self.converted), handle))

    def add_callback(self, signature: Signature, function: Callable[..., Any]) -> int:
        self.callbacks.append(callback_for(signature, function, self.claim))
        return self.callbacks[-1].address

    def add_loan(self, tensor: Tensor, versioned: bool) -> None:
        """Each run of a bound call lends it anew."""
        self.to_lend.append((len(self.converted), tensor, versioned))


class _Caller:
    def __init__(self, lease: Lease, declaration: Declaration, address: int) -> None:
        self.lease = lease
        self.declaration = declaration
        self.address = address
        result = ctypes.c_void_p if declaration.release else declaration.result.result_ctype()
        # No argtypes: every argument arrives converted, and ctypes would only do it again.
        self.native = ctypes.CFUNCTYPE(result, use_errno=declaration.errno)(address)
        if declaration.release:
            releaser_for(lease.acquire(), declaration.release)

    def call(self, *values: Any) -> Any:
        claim = self.lease.claim or self.lease.acquire()
        return self._run(claim, Arguments(self.declaration, claim, values))

    def bind(self, *values: Any) -> Callable[[], Any]:
        lease, native = self.lease, self.native
        arguments = Arguments(self.declaration, lease.acquire(), values)
        converted = arguments.converted
        is_plain = not (arguments.handles or arguments.to_lend or self.declaration.errno)
        is_plain = is_plain and not isinstance(self.declaration.result, Pointer)

        def bound() -> Any:
            claim = lease.claim or lease.acquire()
            if is_plain and not claim.image.calls_back:
                return native(*converted)
            return self._run(claim, arguments)

        return bound

    def _run(self, claim: LibraryClaim, arguments: Arguments) -> Any:
        try:
            with InUse() as in_use:
                for index, handle in arguments.handles:
                    try:
                        in_use.add(handle)
                    except ClosedError as error:
                        raise in_context(error, self.declaration.labels[index]) from None
                return guarded(claim, self._invoke, claim, arguments)
        finally:
            loans.collect()

    def _invoke(self, claim: LibraryClaim, arguments: Arguments) -> Any:
        for callback in arguments.callbacks:
            callback.attach()
        converted = list(arguments.converted)
        for _, handle in arguments.handles[:1]:
            # Given to its own release function by hand, it must not be released a second time.
            if isinstance(owner := owner_of(handle), Releaser) and owner.address == self.address:
                handle.detach()
        for index, tensor, versioned in arguments.to_lend:
            converted[index] = ctypes.c_void_p(lend(tensor, versioned).address)
        if self.declaration.errno:
            ctypes.set_errno(0)
        result = self.native(*converted)
        if self.declaration.release and result:
            return Handle(result, releaser_for(claim, self.declaration.release))
        return self.declaration.result.from_c(result)
