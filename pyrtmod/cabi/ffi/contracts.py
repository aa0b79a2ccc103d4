"""What is known of a function by its name, beyond its prototype.

A compiler knows C's own functions too, which is why their headers often do not say it.
"""

from __future__ import annotations

from pyrtmod.cabi.ffi.lengths import is_count, is_text_pointer
from pyrtmod.cabi.types.functions import Parameter, Signature
from pyrtmod.cabi.types.pointers import Pointer

_PRINTF = set("printf fprintf sprintf snprintf dprintf asprintf wprintf fwprintf swprintf syslog".split())
_SCANF = set("scanf fscanf sscanf wscanf fwscanf swscanf".split())
_SENTINELS = {"execl": 0, "execlp": 0, "execle": 1}
_ALLOCATORS = {
    "malloc": (0,), "calloc": (0, 1), "realloc": (1,), "reallocarray": (1, 2), "aligned_alloc": (1,),
    "memalign": (1,), "valloc": (0,),
}  # fmt: skip
# Each buffer of these has the length that comes last.
_ON_MEMORY = set("memcpy memmove mempcpy memset memcmp memchr memrchr bcopy bzero bcmp explicit_bzero".split())
_ON_MEMORY |= set("wmemcpy wmemmove wmempcpy wmemset wmemcmp wmemchr".split())
_NEVER_NULL = _ON_MEMORY | _SCANF | set(
    "strlen strcpy stpcpy strncpy strcat strncat strcmp strncmp strcasecmp strchr strrchr strstr strdup strspn "
    "strcspn strpbrk wcslen atoi atol atof puts fputs fputc fgets fgetc fclose printf fprintf sprintf".split()
)  # fmt: skip
# These mostly take numbers for their `...`.
_SYSTEM_CALLS = set("syscall prctl ptrace fcntl open openat mremap sem_open mq_open".split())
# These fill their first parameter, whose length is at this position.
_FILLING = {"snprintf": 1, "vsnprintf": 1, "swprintf": 1, "strftime": 1, "fgets": 1, "strncpy": 2, "stpncpy": 2}


def with_known_attributes(name: str, signature: Signature) -> Signature:
    """`signature` with those that a compiler would add for one of C's own functions."""
    parameters, changes = signature.parameters, dict[str, object]()
    pointers = {position for position, parameter in enumerate(parameters) if isinstance(parameter.type, Pointer)}
    if signature.variadic and parameters and is_text_pointer(parameters[-1].type):
        if name in _PRINTF or name in _SCANF:
            changes["format"] = "printf" if name in _PRINTF else "scanf", len(parameters) - 1
        elif name in _SENTINELS:
            changes["sentinel"] = _SENTINELS[name]
    factors = _ALLOCATORS.get(name, ())
    if factors and factors[-1] == len(parameters) - 1 and all(is_count(parameters[i].type) for i in factors):
        changes["alloc_size"] = factors
    if name in _NEVER_NULL:
        changes["nonnull"] = {*signature.nonnull, *pointers}
    count, counted = (_FILLING[name], pointers & {0}) if name in _FILLING else (len(parameters) - 1, pointers)
    if (name in _ON_MEMORY or name in _FILLING) and 0 < count < len(parameters) and is_count(parameters[count].type):
        changes["parameters"] = [
            Parameter(own.type, own.name, counted_by=[count]) if i in counted and not own.length else own
            for i, own in enumerate(parameters)
        ]
    return signature.but(**changes) if changes else signature


def is_getter(name: str) -> bool:
    """Whether a variadic function has the name of one that fills what it is given, as `TIFFGetField` has."""
    return _has_verb(name, "get")


def takes_values(name: str) -> bool:
    """Whether it has the name of one that reads what it is given, as `curl_easy_setopt` has."""
    return name in _SYSTEM_CALLS or (_has_verb(name, "set") and not is_getter(name))


def _has_verb(name: str, verb: str) -> bool:
    return f"_{verb}" in f"_{name}" or verb.title() in name
