"""A TVM library's own functions as a Module."""

from __future__ import annotations

from pyrtmod.cabi.module import LibraryModule
from pyrtmod.module import imports_of
from pyrtmod.tvm.calls import Kernel
from pyrtmod.tvm.codec import Host
from pyrtmod.tvm.conventions import CONVENTIONS
from pyrtmod.tvm.detect import DOC_PREFIX, entry_name, function_symbols

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pyrtmod.arrays.staging import Policy
    from pyrtmod.binary.library_file import LibraryFile
    from pyrtmod.dso.library import Lease
    from pyrtmod.function import Function


class KernelModule(LibraryModule):
    def __init__(
        self,
        lease: Lease,
        file: LibraryFile,
        abi: str,
        policy: Policy,
        uses_runtime: bool,
        calls_back: bool,
    ) -> None:
        self._symbols = function_symbols(abi, file)
        super().__init__(lease, file, self._symbols, entry_name(abi, file, self._symbols))
        host = Host
        if uses_runtime:
            from pyrtmod.tvm.objects import RuntimeHost as host
        settings = CONVENTIONS[abi], policy, imports_of(self), calls_back or uses_runtime
        self._new_host: Callable[[], Host] = lambda: host(*settings)
        self._host = self._device_host = self._new_host()

    def attach(self, device_type: int, launches: dict[str, Callable[[int, int], None]]) -> None:
        """Take on the device code that the library embeds."""
        self._device_host = self._new_host()
        self._device_host.device_type = device_type
        self._host.launches = self._device_host.launches = launches

    def make_undeclared(self, name: str) -> Function:
        doc_symbol = DOC_PREFIX + name
        doc = (
            self._kernel(doc_symbol, doc_symbol).call()
            if self.is_function.get(doc_symbol)
            else None
        )
        function = self._kernel(name, self._symbols.get(name, name)).as_function(doc)
        if function.kernel.host is self._host:
            return function
        from pyrtmod.tvm.device_code import with_records

        return with_records(function)

    def usable_names(self) -> list[str]:
        return self.function_names()

    def _kernel(self, name: str, symbol: str) -> Kernel:
        # A library for a device has functions for the CPU too, such as those that compute shapes.
        # TVM names device code after the function that it was split from; the entry is an alias.
        is_launcher = f"{name}_kernel" in self._host.launches or name == self.entry_name
        host = self._device_host if is_launcher else self._host
        return Kernel(host, name, self.address_of(symbol), self.lease)
