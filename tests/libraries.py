"""Real libraries as their tutorials load them, and how much of their headers can be used.

python tests/libraries.py [-v] [NAME...]     # -v lists what is refused, and why
"""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent.parent))

import pyrtmod
from pyrtmod.cabi.symbol_table import Export
from pyrtmod.cabi.translate.forms import OnlyDeclares
from support import unavailable

# The library, its headers, its pkg-config names, and what the paths of its own headers contain.
LIBRARIES = {
    "GLib": ("gobject-2.0", ["glib.h", "glib-object.h"], "gobject-2.0", "glib-2.0/"),
    "FFmpeg": ("avformat", ["libavformat/avformat.h", "libavcodec/avcodec.h", "libavutil/imgutils.h", "libavutil/opt.h"], "libavformat libavutil", "/libav"),
    "HDF5": ("hdf5", ["hdf5.h"], "hdf5", "/hdf5/"),
    "OpenSSL": ("ssl", ["openssl/ssl.h", "openssl/evp.h", "openssl/x509v3.h", "openssl/err.h"], "openssl", "/openssl/"),
    "Lua": ("lua5.4", ["lua.h", "lauxlib.h", "lualib.h"], "lua5.4", "/lua"),
    "libgit2": ("git2", ["git2.h"], "libgit2", "/git2"),
    "GMP": ("gmp", ["stdio.h", "gmp.h"], "gmp", "/gmp"),
    "SDL2": ("SDL2", ["SDL2/SDL.h"], "sdl2", "/SDL2/"),
    "libuv": ("uv", ["uv.h"], "libuv", "/uv"),
    "libxml2": ("xml2", ["libxml/parser.h", "libxml/tree.h", "libxml/xpath.h", "libxml/xpathInternals.h", "libxml/parserInternals.h", "libxml/HTMLparser.h"], "libxml-2.0", "/libxml/"),
    "Linux": ("c", ["linux/swab.h", "endian.h"], "", "/linux/"),
}  # fmt: skip
MEASURED = [name for name in LIBRARIES if name != "Linux"]


def load(library, **options):
    name, headers, *_ = LIBRARIES[library]
    try:
        return pyrtmod.load_module(name, header=headers, **options)
    except (pyrtmod.NotFoundError, pyrtmod.LoadError) as error:
        unavailable(f"needs the development package of {library}: {error}")


def compiler_flags(library):
    packages = LIBRARIES[library][2].split()
    return (
        subprocess.check_output(["pkg-config", "--cflags", "--libs", *packages], text=True).split() if packages else []
    )


def inline_functions(module, folder=""):
    found = (module.scope.find(key) for key in list(module.scope.definitions.index) if " " not in key)
    return [each.name for each in found if isinstance(each, Export) and each.body and folder in each.source.file]


def function_like_macros(module, folder):
    """Less those that only declare things."""
    for name, macro in list(module.scope.definitions.macros.items()):
        if macro.parameters is not None and folder in macro.file:
            try:
                module.make_macro(name, is_setter=False)
            except OnlyDeclares:
                continue
            except ValueError:
                pass
            yield name


def refusals(library):
    """For its inline functions and for its macros: each name, and why it cannot be used or else None."""
    module, folder = load(library), LIBRARIES[library][3]

    def refusal(look_up, name):
        try:
            look_up(name)
        except (ValueError, pyrtmod.NotFoundError) as error:
            return f"{name}: {error}"
        return None

    functions = {name: refusal(module.get_function, name) for name in inline_functions(module, folder)}
    return functions, {name: refusal(module.macro, name) for name in function_like_macros(module, folder)}


def share(found):
    return f"{sum(reason is None for reason in found.values())} of {len(found)}"


if __name__ == "__main__":
    totals = [{}, {}]
    for library in [name for name in sys.argv[1:] if name != "-v"] or MEASURED:
        found = refusals(library)
        print(f"{library}: {share(found[0])} inline functions, {share(found[1])} function-like macros")
        for total, kind in zip(totals, found, strict=True):
            total.update({(library, name): reason for name, reason in kind.items()})
            for reason in filter(None, kind.values()) if "-v" in sys.argv else ():
                print("   ", reason)
    print(f"in all: {share(totals[0])} inline functions, {share(totals[1])} function-like macros")
