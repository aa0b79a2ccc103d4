"""Naming the files that people take for a library."""

_UNPACK = "unpack it and load the library inside"
_LINK = "unpack it with `tar xf`, and link the files with `cc -shared *.o -lm -o library.so`"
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


def _first_tar_member(head: bytes) -> bytes:
    """Its name, which is empty unless `head` begins a tar archive, perhaps a gzipped one."""
    if head.startswith(b"\x1f\x8b"):
        import zlib

        try:
            head = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, 512)
        except zlib.error:
            return b""
    return head[:100].rstrip(b"\0") if head[257:262] == b"ustar" else b""


def describe_other(head: bytes) -> tuple[str, str]:
    """What a file that holds no native code is, and what to do about it."""
    if not head:
        return "an empty file", "rebuild or download it again"
    member = _first_tar_member(head)
    if member.endswith(b".o"):
        return "a tar archive of object files", _LINK
    text = head.removeprefix(b"\xef\xbb\xbf").strip()
    for magic, what, remedy in _IMPOSTORS:
        if text.startswith(magic):
            return what, remedy
    if member or head[257:262] == b"ustar":
        return "a tar archive", _UNPACK
    if text.startswith(b"<") and b"html" in text.lower():
        return "an HTML page", "a download saved a web page; fetch the raw file"
    if b"\0" in head:
        return "data in an unknown format", "give the path of a compiled library"
    if b"INPUT(" in text.replace(b" ", b"") or b"GROUP(" in text.replace(b" ", b""):
        return "a linker script (a text file)", "use the library that it names in its place"
    if len(text.split()) == 1 and len(text) < 256 and (b".so" in text or b".dylib" in text):
        target = text.decode(errors="replace")
        return (
            f"a symbolic link checked out as text (it points to {target})",
            "load the target, or check out again with `git config core.symlinks true`",
        )
    return "a text file", "give the path of a compiled library"
