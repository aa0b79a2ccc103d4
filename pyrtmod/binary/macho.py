"""Read the header of a Mach-O file, thin or universal."""

from __future__ import annotations

from pyrtmod.binary.layout import Layout
from pyrtmod.binary.records import Header, Tables
from pyrtmod.binary.source import Source

_MACHINES = {7: "x86", 12: "arm", 18: "powerpc", 0x1000007: "x86-64", 0x100000C: "aarch64"}
_ROLES = {1: "object file", 2: "executable"}
_BITS = {0xFEEDFACE: 32, 0xFEEDFACF: 64}
_UNIVERSAL = Layout(">", "magic:I slices:I")
_SLICE = Layout(">", "machine:I subtype:I offset:I size:I alignment:I")
_MAX_SLICES = 19  # a Java class has the same magic, and a version of 45 or more in this place


def read_header(source: Source) -> Header | None:
    head = source.peek(0, 16)
    if len(head) < 16:
        return None
    for order in "<>":
        thin = Layout(order, "magic:I machine:I subtype:I kind:I").unpack(head)
        if thin.magic in _BITS:
            machine = _MACHINES.get(thin.machine, f"machine {thin.machine:#x}")
            role = _ROLES.get(thin.kind, "library")
            return Header("Mach-O", machine, _BITS[thin.magic], order, role)
    universal = _UNIVERSAL.unpack(head)
    if universal.magic != 0xCAFEBABE or not 0 < universal.slices <= _MAX_SLICES:
        return None
    slices = source.records(_SLICE, _UNIVERSAL.size, universal.slices, "its list of slices")
    machines = "+".join(_MACHINES.get(part.machine, "other") for part in slices)
    return Header("Mach-O", machines, 64, "<", "library")


def read_tables(source: Source, header: Header, with_symbols: bool) -> Tables:
    """Its load commands are not read."""
    return Tables()
