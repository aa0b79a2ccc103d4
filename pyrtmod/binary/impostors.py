"""The files that people take for a library: name them, and read those that are ld scripts."""

import re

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
MAX_SCRIPT_BYTES = 1 << 20
# A comment (perhaps cut short), a quoted name, a bracket, or a word.
_TOKEN = re.compile(r'/\*.*?(?:\*/|\Z)|#[^\r\n]*|"[^"]*"|[()]|(?:(?!/\*)[^\s(),;"])+', re.DOTALL)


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


def script_inputs(content: bytes) -> list[str]:
    """The shared libraries that a linker script names, in order; empty for any other file."""
    if b"\0" in content:
        return []
    text = content.decode("utf-8-sig", "surrogateescape")
    tokens = [token for token in _TOKEN.findall(text) if not token.startswith(("/*", "#"))]
    names = []
    commands: list[str] = []  # those whose brackets are open
    for previous, token in zip(["", *tokens], tokens, strict=False):
        if token == "(":
            commands.append(previous)
        elif token == ")":
            del commands[-1:]
        elif commands and commands[0] in ("GROUP", "INPUT"):
            names.append(_file_name(token))
    return [name for name in names if ".so" in name and not name.endswith((".a", ".o"))]


def _file_name(word: str) -> str:
    if word.startswith("-l:"):
        return word.removeprefix("-l:")
    if word.startswith("-l"):
        return f"lib{word.removeprefix('-l')}.so"
    return word.strip('"').removeprefix("=")  # which stands for the system's root
