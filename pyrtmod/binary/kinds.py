"""Tell from a file's first bytes what it is."""

from __future__ import annotations

import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pyrtmod.binary.source import Source

_ELF_MACHINES = {
    3: "x86", 8: "mips", 20: "powerpc", 21: "powerpc64", 22: "s390", 40: "arm", 43: "sparc64",
    62: "x86-64", 183: "aarch64", 190: "cuda", 224: "amdgpu", 243: "riscv", 258: "loongarch",
}  # fmt: skip
_PE_MACHINES = {0x14C: "x86", 0x1C4: "arm", 0x8664: "x86-64", 0xAA64: "aarch64"}
_MACH_O_MACHINES = {7: "x86", 12: "arm", 18: "powerpc", 0x1000007: "x86-64", 0x100000C: "aarch64"}
_MACH_O_MAGIC = {
    b"\xce\xfa\xed\xfe": ("<", 32), b"\xcf\xfa\xed\xfe": ("<", 64),
    b"\xfe\xed\xfa\xce": (">", 32), b"\xfe\xed\xfa\xcf": (">", 64),
}  # fmt: skip
_UNPACK = "unpack it and load the library inside"
_IMPOSTORS = (
    (b"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to fetch the real file"),
    (b"!<arch>", "a static archive", "link it into a shared library (cc -shared)"),
    (b"!<thin>", "a static archive", "link it into a shared library (cc -shared)"),
    (b"PK\x03\x04", "a zip archive", _UNPACK),
    (b"\x1f\x8b", "a gzip archive", _UNPACK),
    (b"\xfd7zXZ", "an xz archive", _UNPACK),
    (b"BZh", "a bzip2 archive", _UNPACK),
    (b"\x28\xb5\x2f\xfd", "a zstd archive", _UNPACK),
    (b"#!", "a script", "give the path of a compiled library"),
)


class Header:
    """Format and processor of native code. `role` is "library", "executable" or the like."""

    __slots__ = ("format", "machine", "bits", "big_endian", "role")

    def __init__(self, format: str, machine: str, bits: int, order: str, role: str) -> None:
        self.format = format
        self.machine = machine
        self.bits = bits
        self.big_endian = order == ">"
        self.role = role

    @property
    def processor(self) -> str:
        return f"{self.machine} ({self.bits}-bit{', big-endian' if self.big_endian else ''})"


def read_header(source: Source) -> Header | None:
    """The header of an ELF, PE or Mach-O file; None for anything else."""
    head = source.peek(0, 64)
    magic = head[:4]
    if magic == b"\x7fELF":
        source.require(20, "its header")
        order = ">" if head[5] == 2 else "<"
        kind, code = struct.unpack_from(order + "HH", head, 16)
        role = {1: "object file", 2: "executable", 3: "library"}.get(kind, "core dump")
        machine = _ELF_MACHINES.get(code, f"machine {code}")
        return Header("ELF", machine, 32 if head[4] == 1 else 64, order, role)
    if magic[:2] == b"MZ" and len(head) == 64:
        (start,) = struct.unpack_from("<I", head, 60)
        fields = source.peek(start, 26)
        if len(fields) == 26 and fields[:4] == b"PE\0\0":
            code, flags, layout = struct.unpack("<4xH16xHH", fields)
            machine = _PE_MACHINES.get(code, f"machine {code:#x}")
            role = "library" if flags & 0x2000 else "executable"
            return Header("PE", machine, 64 if layout == 0x20B else 32, "<", role)
    if magic in _MACH_O_MAGIC and len(head) >= 16:
        order, bits = _MACH_O_MAGIC[magic]
        code, kind = struct.unpack_from(order + "I4xI", head, 4)
        role = {1: "object file", 2: "executable"}.get(kind, "library")
        return Header("Mach-O", _MACH_O_MACHINES.get(code, f"machine {code:#x}"), bits, order, role)
    if magic == b"\xca\xfe\xba\xbe":
        count = int.from_bytes(head[4:8], "big")
        if 0 < count < 20:  # a Java class has the same magic and a version of 45 or more here
            codes = [code for (code,) in source.table(">I16x", 8, count, "its list of slices")]
            machines = "+".join(_MACH_O_MACHINES.get(code, "other") for code in codes)
            return Header("Mach-O", machines, 64, "<", "library")
    return None


def describe_other(head: bytes) -> tuple[str, str]:
    """What a file that holds no native code is, and what to do about it."""
    if not head:
        return "an empty file", "rebuild or download it again"
    text = head.removeprefix(b"\xef\xbb\xbf").strip()
    for magic, what, remedy in _IMPOSTORS:
        if text.startswith(magic):
            return what, remedy
    if head[257:262] == b"ustar":
        return "a tar archive", _UNPACK
    if text.startswith(b"<") and b"html" in text.lower():
        return "an HTML page", "a download saved a web page; fetch the raw file"
    if b"\0" in head:
        return "data in an unknown format", "give the path of a compiled library"
    if len(text.split()) == 1 and len(text) < 256 and (b".so" in text or b".dylib" in text):
        target = text.decode(errors="replace")
        return (
            f"a symbolic link checked out as text (it points to {target})",
            "load the target, or check out again with `git config core.symlinks true`",
        )
    return "a text file", "give the path of a compiled library"
