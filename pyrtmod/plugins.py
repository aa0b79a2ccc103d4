"""Find plugins: Python entry points, and native libraries in the plugin folders."""

from __future__ import annotations

import functools
import os
import stat
import sys
from collections.abc import Callable, Iterator
from importlib.metadata import Distribution, EntryPoint, distributions
from typing import Any

from pyrtmod import registry
from pyrtmod.dso.paths import LIBRARY_SUFFIXES, clean_folders, folders_in, split_suffix
from pyrtmod.errors import LoadError, warn
from pyrtmod.load.entry import load_module
from pyrtmod.module import Module, NativeModule
from pyrtmod.process.locks import ForkSafeLock

GROUP = "pyrtmod.functions"
_lock = ForkSafeLock()
_loaded: dict[tuple[str, str], tuple[Module, dict[str, Callable[..., Any]]]] = {}


class Plugin:
    """A plugin that was found but not run. It has a `name`, and its `origin` is a library's path or
    "module:attribute".
    """

    def __init__(self, name: str, origin: str, entry_point: EntryPoint | None = None) -> None:
        self.name = name
        self.origin = origin
        self._entry_point = entry_point

    def load(self) -> Any:
        """Register the plugin's functions. It returns a Python plugin's function, or a native plugin's Module.

        Loading it again is harmless. Raises LoadError if the plugin is broken.
        """
        return self._load_function(self._entry_point) if self._entry_point else self._load_library()

    def __repr__(self) -> str:
        return f"Plugin({self.name!r}, {self.origin!r})"

    def _load_function(self, entry_point: EntryPoint) -> Any:
        try:
            function = entry_point.load()
            if not callable(function):
                raise TypeError(f"{type(function).__name__} is not callable")
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise LoadError(f"cannot load {self.origin} for {self.name!r}: {cause}", self.origin) from error
        registry.register_missing({self.name: function})
        return function

    def _load_library(self) -> Module:
        key = self.name, self.origin
        with _lock.held():
            module, functions = _loaded.get(key, (None, {}))
            if module is None or module.closed:
                module = load_module(self.origin)
                names = module.usable_names() if isinstance(module, NativeModule) else module
                fresh = {f"{self.name}.{name}": module[name] for name in names}
                for name, function in functions.items():  # those of the closed module
                    if registry.is_registered(name) and registry.get_global_func(name) is function:
                        registry.remove_global_func(name)
                functions = fresh
                _loaded[key] = module, functions
        registry.register_missing(functions)
        return module


def discover_plugins() -> list[Plugin]:
    """A list of every `Plugin`: entry points by name, then native plugins in the order of search. None is run."""
    native: dict[str, Plugin] = {}
    for folder in _plugin_folders():
        for plugin in _libraries_in(folder):
            native.setdefault(plugin.name, plugin)
    return [*_entry_points().values(), *native.values()]


def load_plugins() -> list[Plugin]:
    """Load every plugin and return those that loaded. A broken one gives a warning."""
    loaded, failures = [], []
    for plugin in discover_plugins():
        try:
            plugin.load()
            loaded.append(plugin)
        except Exception as error:
            failures.append(f"the plugin {plugin.name!r} was skipped: {error}")
    for failure in failures:  # last, since warnings may be errors
        warn(failure)
    return loaded


class _EntryPointResolver:
    """Answers a registry miss by importing the one entry point of that name."""

    def find(self, name: str) -> Callable[..., Any] | None:
        plugin = _entry_points().get(name)
        function: Callable[..., Any] | None = plugin.load() if plugin else None
        # Importing the plugin may have registered the name by itself.
        return registry.get_global_func(name) if registry.is_registered(name) else function

    def names(self) -> list[str]:
        return list(_entry_points())


resolver = _EntryPointResolver()


def _entry_points() -> dict[str, Plugin]:
    # Scanning is slow, and installing or removing a package touches its folder on sys.path.
    folders = [folder for folder in sys.path if isinstance(folder, str) and os.path.exists(folder or ".")]
    return _scan(tuple((folder, os.stat(folder or ".").st_mtime_ns) for folder in folders))


@functools.lru_cache(1)
def _scan(state: object) -> dict[str, Plugin]:
    found: dict[str, Plugin] = {}
    for distribution in distributions():
        try:
            points = [p for p in distribution.entry_points if p.group == GROUP and p.name]
            if points and not _is_shadowed(distribution):
                for point in points:
                    found.setdefault(point.name, Plugin(point.name, point.value, point))
        except Exception as error:
            where = distribution.locate_file("")
            warn(f"a package in {where} has unreadable entry points and was skipped: {error}")
    return dict(sorted(found.items()))


def _is_shadowed(distribution: Distribution) -> bool:
    """Whether another installation of it comes first on sys.path, and so is the one imported."""
    try:
        name = distribution.metadata["Name"] if "Name" in distribution.metadata else None
    except (OSError, ValueError):  # its METADATA is absent or is no text, which its entry points can do without
        return False
    first = next(iter(distributions(name=name)), None) if name else None
    return first is not None and first.locate_file("") != distribution.locate_file("")


def _plugin_folders() -> list[str]:
    import platformdirs  # a registry miss needs only the entry points

    folders = folders_in("PYRTMOD_PLUGIN_PATH")
    site = platformdirs.site_data_dir("pyrtmod", appauthor=False, multipath=True).split(os.pathsep)
    for data in (platformdirs.user_data_dir("pyrtmod", appauthor=False), *site):
        if os.path.isabs(data):
            folders += [os.path.join(data, "plugins"), data]
    return clean_folders(folders)


def _libraries_in(folder: str) -> Iterator[Plugin]:
    if not os.path.isdir(folder) or not _is_protected(folder):
        return
    try:
        files = sorted(os.listdir(folder))
    except OSError as error:
        warn(f"the plugin folder {folder} was skipped: {error.strerror}")
        return
    for file in files:
        path = os.path.join(folder, file)
        stem, suffix = split_suffix(file)
        if suffix in LIBRARY_SUFFIXES and not file.startswith(".") and not os.path.isdir(path):
            target_folder = os.path.dirname(os.path.realpath(path)) if os.path.islink(path) else None
            if _is_protected(path) and (target_folder is None or _is_protected(target_folder)):
                yield Plugin(stem.removeprefix("lib") or stem, path)


def _is_protected(path: str) -> bool:
    """Whether only trusted users can change it; warns if not. Windows has no such mode bit."""
    if sys.platform == "win32" or not os.path.exists(path) or not os.stat(path).st_mode & stat.S_IWOTH:
        return True
    warn(f"{path} is world-writable and was not searched for plugins; run chmod o-w on it")
    return False
