"""KernelModule: the functions that a TVM library exports."""

from __future__ import annotations

from pyrtmod.arrays.staging import Policy
from pyrtmod.cabi.library_module import LibraryModule
from pyrtmod.dso.library import LibraryHandle
from pyrtmod.module import imports_of
from pyrtmod.tvm.conventions import CONVENTIONS
from pyrtmod.tvm.host import Host
from pyrtmod.tvm.kernel import Kernel
from pyrtmod.tvm.symbols import DOC_PREFIX, entry_name, function_symbols

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pyrtmod.binary.library_file import LibraryFile
    from pyrtmod.function import Function


class KernelModule(LibraryModule):
    def __init__(
        self,
        library_handle: LibraryHandle,
        file: LibraryFile,
        abi: str,
        policy: Policy,
        uses_runtime: bool,
        calls_back: bool,
    ) -> None:
        self._symbols = function_symbols(abi, file)
        super().__init__(library_handle, file, self._symbols, entry_name(abi, file, self._symbols))
        host = Host
        if uses_runtime:
            from pyrtmod.tvm.ffi.objects import ObjectHost as host
        settings = CONVENTIONS[abi], policy, imports_of(self), calls_back or uses_runtime
        self.host = self._device_host = host(*settings)
        self._undefined = [symbol.name for symbol in file.tables.imports()]

    def attach(self, device_type: int, launches: dict[str, Callable[[int, int], None]]) -> None:
        """Take on the device code that the library embeds."""
        from copy import copy

        from pyrtmod.tvm.device_records import STATELESS

        functions = filter(self.is_function.get, self.is_function)
        self._is_repeatable = all(map(STATELESS.fullmatch, [*self._undefined, *functions]))
        self.host.launches = launches
        self._device_host = copy(self.host)
        self._device_host.device_type = device_type

    def close(self) -> None:
        super().close()
        self.host.clear_pools()

    def make_undeclared(self, name: str) -> Function:
        doc_symbol = DOC_PREFIX + name
        doc = self._kernel(doc_symbol, doc_symbol).call() if self.is_function.get(doc_symbol) else None
        function = self._kernel(name, self._symbols.get(name, name)).as_function(doc)
        if function.kernel.host is self.host or not self._is_repeatable:
            return function
        from pyrtmod.tvm.device_records import with_records

        return with_records(function)

    def usable_names(self) -> list[str]:
        return self.function_names()

    def _kernel(self, name: str, symbol: str) -> Kernel:
        # A library for a device has functions for the CPU too, such as those that compute shapes.
        # TVM names device code after the function that it was split from; the entry is an alias.
        is_launcher = self.host.launches.keys() & {f"{name}_kernel", f"{name}_kernel_1"}
        host = self._device_host if is_launcher or name == self.entry_name else self.host
        return Kernel(host, name, self.address_of(symbol), self.library_handle)
