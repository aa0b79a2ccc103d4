"""Write docs/reference/api.md from the docstrings: `python tests/reference.py`."""

import inspect
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import pyrtmod  # noqa: E402
from pyrtmod.load.inspection import Dependency, Report  # noqa: E402
from pyrtmod.tvm.model import ModelFunction  # noqa: E402
from pyrtmod.tvm.profile import Profile  # noqa: E402

PAGE = ROOT / "docs" / "reference" / "api.md"
# Classes that a program meets, but does not import.
RETURNED = {cls.__name__: cls for cls in (Report, Dependency, ModelFunction, Profile)}
NOT_CONSTRUCTED = {*RETURNED, "Function", "Tensor", "Plugin", "Problem"}
ERRORS = [name for name in pyrtmod.__all__ if name.endswith(("Error", "Warning"))]
SECTIONS = {
    "Loading": "load_module find_library inspect_library Report Dependency Problem DSOLibrary"
    " dlopen_flags set_dlopen_flags reset_dlopen_flags",
    "Modules and functions": "Module Function callback view",
    "Ownership": "Handle release_all ResourceManager default_resources",
    "Models": "ModelFunction Profile load_params save_params load_graph_model get_object_type",
    "Arrays": "Tensor empty tensor from_dlpack DataType Device",
    "Registry and plugins": "register_func get_global_func list_global_func_names remove_global_func"
    " discover_plugins load_plugins Plugin",
    "Errors": " ".join(ERRORS),
}
INTRODUCTION = """\
# API

<!-- Written from the docstrings by `python tests/reference.py`. -->

These names are the public interface, and `help()` shows the same text. Submodules, and members that are not mentioned
here, are internal. Import the names from `pyrtmod`, except for `Report`, `Dependency`, `ModelFunction` and `Profile`,
which you only get as results.

Besides the errors that each entry lists, a bad argument raises `TypeError`, `ValueError` or `OverflowError`. The examples
assume:

```pycon
>>> import ctypes
>>> from pyrtmod import *
```"""


def signature_of(function):
    """Without `self` and annotations, whose aliases mean nothing to a reader."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", "cls")
    ]
    return re.sub(r"<object object at \w+>|Ellipsis", "...", str(inspect.Signature(parameters)))


def declaration_of(name, value):
    if not isinstance(value, type):
        return name + signature_of(value)
    if name in ERRORS:
        return f"class {name}({', '.join(base.__name__ for base in value.__bases__)})"
    if name in NOT_CONSTRUCTED:
        return f"class {name}"
    return f"class {name}{signature_of(value.__init__ if '__init__' in vars(value) else value.__new__)}"


def entry(name, value, heading):
    assert value.__doc__, f"{name} has no docstring"
    paragraphs = inspect.cleandoc(value.__doc__).split("\n\n")
    yield f"{heading} {name}"
    if not isinstance(value, property):
        yield f"`{declaration_of(name, value)}`"
    yield from (f"```pycon\n{text}\n```" if text.startswith(">>>") else text for text in paragraphs)
    if isinstance(value, type):
        for member, definition in vars(value).items():
            if not member.startswith("_") and (inspect.isfunction(definition) or isinstance(definition, property)):
                yield from entry(f"{name}.{member}", definition, heading + "#")


def page():
    listed = " ".join(SECTIONS.values()).split()
    assert sorted(listed) == sorted([*pyrtmod.__all__, *RETURNED]), "each public name goes in one of SECTIONS"
    blocks = [INTRODUCTION, " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in SECTIONS)]
    for title, names in SECTIONS.items():
        blocks.append(f"## {title}")
        for name in names.split():
            blocks += entry(name, RETURNED.get(name) or getattr(pyrtmod, name), "###")
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
