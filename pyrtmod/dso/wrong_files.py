"""What to say of a file that is no library, or is one for another system or processor."""

from pyrtmod.binary.file_types import Binary
from pyrtmod.binary.impostors import describe_other
from pyrtmod.dso.systems import system
from pyrtmod.errors import Problem

_SYSTEMS = {"ELF": "Linux", "PE": "Windows", "Mach-O": "macOS"}
_ROLE_REMEDIES = {
    "object file": "link it first: cc -shared -o libname.so name.o",
    "executable": "run it, or build its code with -shared -fPIC",
}


def header_problem(binary: Binary, own_processor: str) -> Problem:
    header = binary.header
    if header is None:
        what, remedy = describe_other(binary.head)
        return Problem("not-a-library", f"it is {what}, not a shared library", remedy)
    if header.format != system.format:
        return Problem(
            "wrong-format",
            f"it is a {_SYSTEMS[header.format]} file ({header.format}, {header.processor}), "
            f"and this system loads {system.format}",
            f"get a build for {_SYSTEMS[system.format]}",
        )
    if header.role != "library":
        what = f"{'an' if header.role[0] in 'eo' else 'a'} {header.role}"
        remedy = _ROLE_REMEDIES.get(header.role, "give the path of a compiled library")
        return Problem("not-a-library", f"it is {what}, not a shared library", remedy)
    cause = f"it was built for {header.processor}, and this Python runs on {own_processor}"
    return Problem("wrong-processor", cause, f"get a build for {own_processor}")
