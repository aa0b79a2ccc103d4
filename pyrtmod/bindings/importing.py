"""What a module of bindings runs when it is imported: it loads the library, and stands for its C names."""

from __future__ import annotations

import os
import sys
from types import ModuleType

from pyrtmod.bindings.stored import FORMAT_VERSION, definitions_from
from pyrtmod.cabi.definitions import Definitions
from pyrtmod.cabi.module import CModule
from pyrtmod.cabi.namespace import Variable, resolve, usable_names
from pyrtmod.dso.paths import is_bare
from pyrtmod.errors import printable, refusal
from pyrtmod.load.entry import load_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


def install(version: int, /, *arguments: Any, **fields: Any) -> None:
    """Make the module that is being imported stand for its library. A format chooses the rest."""
    if version not in (1, FORMAT_VERSION):
        cause = f"these bindings were written in format {version}"
        raise refusal("unsupported", cause, "upgrade pyrtmod to read them")
    _install(version, *arguments, **fields)


def _install(
    version: int, namespace: dict[str, Any], library: str, platform: str, files: Any, search: Sequence[str] = ()
) -> None:
    name = namespace["__name__"]
    bound = sys.modules.get(name)
    if bound is None or vars(bound) is not namespace:
        raise ImportError(f"put {name} in sys.modules before executing it, as `import` does")
    definitions = definitions_from(platform, files, f"the module {name}", version)
    if not is_bare(library):
        library = _located(library, namespace)
    module = load_with(library, definitions, [_located(folder, namespace) for folder in search])
    module.c_values = _Resolved(namespace)
    module.c_values.clear()  # the file's own names would hide C's
    namespace["__pyrtmod__"] = module
    bound.__class__ = _Bindings


def _located(path: str, namespace: dict[str, Any]) -> str:
    """A relative path starts from the file of the bindings."""
    if path.startswith("~"):
        return path
    return os.path.join(os.path.dirname(os.path.realpath(namespace["__file__"])), path)


def load_with(library: str, definitions: Definitions, search: Sequence[str] = ()) -> CModule:
    module = load_module(library, search=list(search)) if search else load_module(library)
    if not isinstance(module, CModule):
        module.close()
        raise TypeError(f"{printable(library)} has no C names for a header to describe")
    module.adopt(definitions)
    return module


def _is_pythons(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


class _Resolved(dict[str, "Any"]):
    """When `declare`, `define` or `close` makes a Module forget its names, the bindings do too."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace

    def clear(self) -> None:
        super().clear()
        for name in list(self._namespace):
            if not _is_pythons(name):
                self._namespace.pop(name, None)


class _Bindings(ModuleType):
    __pyrtmod__: CModule

    def __getattr__(self, name: str) -> Any:
        module = self.__pyrtmod__
        if name == "__all__":
            # `import *` reads each of these, which must not call into the library.
            named = usable_names(module).items()
            return [name for name, value in named if not (isinstance(value, Variable) and value.compute)]
        if _is_pythons(name):  # tools ask every module for these, even once the library is closed
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        value = getattr(module.c, name)
        if name in module.c_values:  # as all but a variable is
            vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: object) -> None:
        """Only a variable is set in C. A function can be replaced here, as a test's mock does."""
        if _is_pythons(name) or callable(resolve(self.__pyrtmod__, name)):
            super().__setattr__(name, value)
        else:
            setattr(self.__pyrtmod__.c, name, value)

    def __dir__(self) -> list[str]:
        module = self.__pyrtmod__
        return [*filter(_is_pythons, vars(self)), *(() if module.closed else dir(module.c))]
