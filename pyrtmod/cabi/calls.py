"""Call a declared C function: convert and check the arguments, call, and finish the result."""

from __future__ import annotations

import ctypes

from pyrtmod.arrays import loans
from pyrtmod.arrays.tensor import lend
from pyrtmod.cabi.callbacks import callback_for, guarded
from pyrtmod.cabi.fast_path import with_fast_path
from pyrtmod.cabi.lengths import require_lengths
from pyrtmod.cabi.releasers import Releaser, releaser_for
from pyrtmod.cabi.types import Pointer
from pyrtmod.cabi.types.aggregates import Composite
from pyrtmod.cabi.types.base import MACHINE
from pyrtmod.cabi.types.functions import NativeFunction
from pyrtmod.errors import ClosedError, in_context
from pyrtmod.guards import HeldSignals
from pyrtmod.resources.handles import Handle, InUse, owner_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pyrtmod.arrays.tensor import Tensor
    from pyrtmod.cabi.callbacks import Callback
    from pyrtmod.cabi.declaration import Declaration
    from pyrtmod.cabi.types import CType, Signature
    from pyrtmod.cabi.types.pointers import Memory
    from pyrtmod.dso.images import LibraryClaim
    from pyrtmod.dso.library import Lease


def make_function(lease: Lease, declaration: Declaration, address: int) -> NativeFunction:
    caller = Caller(lease, declaration, address)
    call = with_fast_path(caller)
    doc = declaration.doc
    function = NativeFunction(declaration.name, call, caller.bind, doc, declaration=declaration)
    function.address, function.signature, function.lease = address, declaration.signature, lease
    return function


class Arguments:
    """The converted arguments of one call, and what must be kept or done for them."""

    def __init__(
        self, declaration: Declaration, claim: LibraryClaim, values: tuple[Any, ...]
    ) -> None:
        declaration.require_count(values)
        self.claim = claim
        self.converted: list[Any] = []
        self.kept: list[Memory] = []
        self._values = values  # one may own what its `_as_parameter_` points to
        self._memories: dict[int, Memory] = {}
        self.exposes_addresses = self.passes_records = False
        self.handles: list[tuple[int, Handle]] = []
        self.callbacks: list[Callback] = []
        self.to_lend: list[tuple[int, Tensor, bool]] = []
        try:
            taken = declaration.convert_each(values, self._add)
        finally:
            del self.claim  # a bound call must not keep a closed library mapped
        if self._memories:
            require_lengths(declaration, taken, self._memories)

    def _add(self, position: int, type: CType, value: Any) -> None:
        self.converted.append(type.to_c(value, self))
        if len(self.kept) > len(self._memories) and isinstance(type, Pointer):
            self._memories[position] = self.kept[-1]
            self.exposes_addresses |= type.exposes_through(self.kept[-1])

    def add_handle(self, handle: Handle) -> None:
        self.handles.append((len(self.converted), handle))

    def add_callback(self, signature: Signature, function: Callable[..., Any]) -> int:
        self.callbacks.append(callback_for(signature, function, self.claim))
        return self.callbacks[-1].address

    def add_loan(self, tensor: Tensor, versioned: bool) -> None:
        """Each run of a bound call lends it anew."""
        self.to_lend.append((len(self.converted), tensor, versioned))


class _Converted:
    """As one of `argtypes`, it leaves the argument as it is."""

    def from_param(self, value: Any) -> Any:
        return value


_CONVERTED: Any = _Converted()


class Caller:
    def __init__(self, lease: Lease, declaration: Declaration, address: int) -> None:
        self.lease = lease
        self.declaration = declaration
        self.address = address
        result = ctypes.c_void_p if declaration.release else declaration.result.result_ctype()
        # No argtypes: every argument arrives converted, and ctypes would only do it again.
        self.native: Any = ctypes.CFUNCTYPE(result, use_errno=declaration.errno)(address)
        if declaration.signature.variadic:  # some processors pass the fixed ones differently
            self.native.argtypes = [_CONVERTED] * len(declaration.parameters)
        self.read = declaration.result.result_reader(lease) or declaration.result.from_c
        exposes = declaration.result.exposes_as_result() and not declaration.release
        exposes = exposes or any(type.exposes_as_argument() for type in declaration.parameters)
        self.must_pin = exposes
        if declaration.release:
            releaser_for(lease.acquire(), declaration.release, declaration.symbol)

    def _convert(self, claim: LibraryClaim, values: tuple[Any, ...]) -> Arguments:
        arguments = Arguments(self.declaration, claim, values)
        if self.must_pin or arguments.exposes_addresses:
            self.lease.pin()
            self.must_pin = False
        return arguments

    def call(self, *values: Any) -> Any:
        claim = self.lease.claim or self.lease.acquire()
        return self._run(claim, self._convert(claim, values))

    def bind(self, *values: Any) -> Callable[[], Any]:
        lease, native = self.lease, self.native
        arguments = self._convert(lease.acquire(), values)
        converted = arguments.converted
        is_plain = not (arguments.handles or arguments.to_lend or self.declaration.errno)
        is_plain = is_plain and not arguments.passes_records
        is_plain = is_plain and not isinstance(self.declaration.result, (Pointer, Composite))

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
                        raise in_context(error, self.declaration.label(index)) from None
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
        if arguments.passes_records and MACHINE == "x86_64":
            from pyrtmod.cabi.types.by_value import spare_last_register

            converted = spare_last_register(converted, self.native.restype)
        if self.declaration.errno:
            ctypes.set_errno(0)
        if self.declaration.release:
            return self._call_for_handle(claim, self.declaration.release, converted)
        return self.read(self.native(*converted))

    def _call_for_handle(self, claim: LibraryClaim, release: str, converted: list[Any]) -> Any:
        result = self.declaration.result
        assert isinstance(result, Pointer)
        with HeldSignals():  # an interrupt before there is a Handle would leak the pointer
            if not (address := self.native(*converted)):
                return None
            owner = releaser_for(claim, release, self.declaration.symbol)
            return Handle(result.for_handle(address), owner)
