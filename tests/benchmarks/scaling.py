"""Cost per item at ten times the usual size, against the usual size."""

import os
import shutil

import pyrtmod
from harness import race, row
from subjects import build, c_library


def _compare(work, count, prepare):
    results = race({size: prepare(size) for size in (count, count // 10)}, 5)
    per_item = {"pyrtmod": results[count] / count, "a tenth as many": results[count // 10] / (count // 10)}
    row(f"per item: {count:,} {work}", per_item)


def growth(folder):
    def entries(count):
        def run():
            for step in (lambda n: pyrtmod.register_func(n, len), pyrtmod.get_global_func, pyrtmod.remove_global_func):
                for number in range(count):
                    step(f"bench.{number}")

        return run

    def copies(count):
        place = folder / f"copies{count}"
        place.mkdir(exist_ok=True)
        return [shutil.copy(c_library(folder, "plugin"), place / f"p{n}.so") for n in range(count)]

    def libraries(count):
        paths = copies(count)

        def run():
            for module in [pyrtmod.load_module(path) for path in paths]:
                module.close()  # or it would stay mapped, as one that was loaded for its effect

        return run

    def plugins(count):
        place = copies(count)[0].parent

        def run():
            os.environ["PYRTMOD_PLUGIN_PATH"] = str(place)
            for plugin in pyrtmod.load_plugins():
                if plugin.origin.startswith(str(place)):
                    plugin.load().close()

        return run

    def exports(count):
        source = folder / f"exports{count}.s"
        source.write_text("".join(f".globl f{n}\n.type f{n},%function\nf{n}: ret\n" for n in range(count)))
        path = build["compile_library"](source, source.with_suffix(".so"), "-Wl,-z,noexecstack")
        return lambda: pyrtmod.load_module(path).function_names()

    def handles(count):
        new = pyrtmod.load_module(c_library(folder)).declare("int *box_new(int)", release="box_free")
        return lambda: pyrtmod.release_all([new(1) for _ in range(count)])

    _compare("registry entries", 10_000, entries)
    _compare("loaded libraries", 1000, libraries)
    _compare("plugins", 1000, plugins)
    _compare("exports", 100_000, exports)
    _compare("handles", 100_000, handles)
