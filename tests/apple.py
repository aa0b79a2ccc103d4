"""Real Mach-O files for tests on Linux, and LLVM's reading of them."""

import re
import shutil
import subprocess

from support import unavailable

LLVM = 16  # the first whose linker writes chained fixups


def tool(name, *arguments):
    program = shutil.which(f"{name}-{LLVM}")
    if not program:
        unavailable(f"needs clang-{LLVM}, lld-{LLVM} and llvm-{LLVM}")
    command = [program, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def build(output, text, *flags, arch="x86_64", kind="-dylib", defines=()):
    """Link with no SDK, so `text` can include no header. `flags` are the linker's."""
    output.parent.mkdir(parents=True, exist_ok=True)
    source, compiled = output.with_suffix(".c"), output.with_suffix(".o")
    source.write_text(text)
    target = f"--target={arch}-apple-macos13"
    tool("clang", target, "-O1", "-fno-stack-protector", *defines, "-c", source, "-o", compiled)
    platform = "-arch", arch, "-platform_version", "macos", "13.0", "13.0"
    tool("ld64.lld", *platform, kind, "-undefined", "dynamic_lookup", compiled, "-o", output, *flags)
    return output


def _dump(path, arch, option):
    return tool("llvm-objdump", "--macho", f"--arch={arch}", option, path)


def exports(path, arch):
    """Names to addresses, from the trie."""
    rows = re.findall(r"^0x(\w+) +_(\S+)", _dump(path, arch, "--exports-trie"), re.MULTILINE)
    return {name: int(address, 16) for address, name in rows}


def commands(path, arch, *kinds):
    """The names that the load commands of these kinds give."""
    pattern = rf"cmd (?:{'|'.join(kinds)})\n.*\n *(?:name|path) (.*) \(offset"
    return re.findall(pattern, _dump(path, arch, "--private-headers"))


def symbols(path, arch):
    """From the symbol table: the functions, and each import's weakness and library."""
    listing = tool("llvm-nm", "-m", f"--arch={arch}", path)
    functions = re.findall(r"\(__TEXT,__text\) (?:weak )?external (?:\[.*\] )?_(\S+)", listing)
    imports = re.findall(r"\(undefined\) (weak )?external _(\S+)(?: \(from (\S+)\))?", listing)
    return set(functions), {name: (bool(weak), library) for weak, name, library in imports}
