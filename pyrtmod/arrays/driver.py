"""What tensors and kernels need of a device, the CPU's way of doing it, and finding a device's driver."""

from __future__ import annotations

from ctypes import memmove

from pyrtmod.arrays.allocator import ALIGNMENT, Allocation, Block
from pyrtmod.arrays.dtypes import CPU, DEVICE_NAMES, Device
from pyrtmod.catalog import DRIVERS, imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    # It takes the threads along x, y and z, the same for one group, and then the kernel's arguments.
    Launch = Callable[[tuple[Any, ...]], None]


class Driver:
    """One device. This class is the CPU's, and each kind of device in devices/ has a subclass.

    There an `address` is the driver's handle of a whole buffer, so each comes with an offset in
    bytes. Work runs in the order given, and may still be running when a method returns.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.unwritten: set[int] = set()  # watched addresses that nothing has written to since

    def __str__(self) -> str:
        kind, index = self.device
        return "the CPU" if kind == CPU else f"{DEVICE_NAMES[kind]}:{index}"

    def allocate(self, size: int, alignment: int = ALIGNMENT, zeroed: bool = False) -> Allocation:
        """New memory. Raises MemoryError only after all idle memory has been given up."""
        return Block(size, alignment, zeroed)

    def read(self, address: int, offset: int, target: int, size: int) -> None:
        """Copy to `target` in the CPU's memory, and wait for that."""
        memmove(target, address + offset, size)

    def write(self, address: int, offset: int, source: int, size: int) -> None:
        """Copy from `source` in the CPU's memory, which the caller may reuse at once."""
        memmove(address + offset, source, size)

    def copy(self, target: int, target_offset: int, source: int, source_offset: int, size: int) -> None:
        """Copy within the device, between ranges that do not overlap."""
        memmove(target + target_offset, source + source_offset, size)

    def watch(self, address: int) -> None:
        """Add `address` to `unwritten`, if this driver sees every write."""

    def synchronize(self) -> None:
        """Wait for all the work that has been given."""

    def build(self, name: str, source: str, parameters: Sequence[str], written: Sequence[int]) -> Launch:
        """What launches the kernel `name` of `source`, which is in the device's own language.

        `parameters` has the `struct` format of each, with Q for a buffer. `written` has the
        positions of the buffers that it may write to.
        """
        raise NotImplementedError(f"{self} runs only machine code")


HOST = Driver(Device())


def driver_for(device: Device) -> Driver:
    """Raises ValueError for a kind of device that is not supported, and NotFoundError for an absent one."""
    kind, index = device
    if kind == CPU:
        return HOST
    name = DEVICE_NAMES.get(kind, f"device type {kind}")
    if name not in DRIVERS:
        raise ValueError(f"{name} is not supported; pyrtmod runs on the CPU and on OpenCL devices")
    driver: Driver = _drivers.get(device) or _drivers.setdefault(device, imported(DRIVERS[name])(index))
    return driver


_drivers: dict[Device, Driver] = {}
