"""What is known of a function beyond its prototype: from the shape of its parameters, and of C's own by name.

A compiler knows C's own functions too, which is why their headers often do not say it.
"""

from __future__ import annotations

from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.functions import Parameter, Signature
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.scalars import Bool, Char, Character, Enum, Integer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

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
_LENGTH_WORDS = set(
    "n nb num count cnt len length size sz bytes nbytes nbyte nmemb maxlen buflen bufsize capacity".split()
)
_FACTOR_WORDS = ("n", "nmemb", "nitems", "count", "num", "maxnum")
# A `void *` of such a name is only handed on, or stands for whole pages.
_NOT_BUFFERS = set("ctx context opaque handle self state arg priv cookie user userdata ud addr".split())
_SIZE_TYPES = ("size_t", "ssize_t")
# Their count is a new size, a limit or a position.
_NOT_COUNTED_IN = ("alloc", "mmap", "mremap", "resize", "strn", "stpn", "strsize", "_nth")


def is_count(type: CType) -> bool:
    """Whether it is an integer that could say how many of something there are."""
    return isinstance(type, Integer) and not isinstance(type, (Bool, Character, Enum)) and not type.is_byte


def _is_text(type: CType) -> bool:
    return isinstance(type, Pointer) and type.is_text


def text_result_is_pointer(signature: Signature) -> bool:
    """A function that also gives back an integer may be returning binary data with its length."""
    types = (parameter.type for parameter in signature.parameters)
    return any(isinstance(type, Pointer) and not type.const and is_count(type.target) for type in types)


def text_argument_is_pointer(signature: Signature, position: int) -> bool:
    """Whether a callback's `char *` may be binary data, or there to be filled."""
    parameters = signature.parameters
    pointer = parameters[position].type
    if not isinstance(pointer, Pointer) or not pointer.const:
        return True
    if any(is_count(following.type) for following in parameters[position + 1 : position + 2]):
        return True
    follows_size = position > 0 and parameters[position - 1].type.name in _SIZE_TYPES
    return follows_size and not (position > 1 and _is_text(parameters[position - 2].type))


def with_known_attributes(name: str, signature: Signature) -> Signature:
    """`signature` with those that a compiler would add for one of C's own functions."""
    parameters, changes = signature.parameters, dict[str, object]()
    pointers = {position for position, parameter in enumerate(parameters) if isinstance(parameter.type, Pointer)}
    if signature.variadic and parameters and _is_text(parameters[-1].type):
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


def evident_length(name: str, signature: Signature, position: int) -> tuple[int, ...]:
    """The positions of the factors of a buffer's size, if its length plainly follows it.

    Taking any integer after a pointer for its length is wrong for one function in ten.
    """
    parameters = signature.parameters
    pointer, after = parameters[position], parameters[position + 1 :]
    if not (after and _is_buffer(pointer.type) and _is_length_of(pointer.name, after[0])):
        return ()
    assert isinstance(pointer.type, Pointer)
    # A string's count is often only a limit.
    is_string = pointer.type.const and (isinstance(pointer.type.target, Char) or pointer.name.endswith("name"))
    before = parameters[position - 1].type if position else None
    is_for_callback = isinstance(before, Pointer) and before.target.is_function
    is_token = pointer.type.target is VOID and _bare(pointer.name) in _NOT_BUFFERS
    if is_string or is_token or is_for_callback or any(word in name.lower() for word in _NOT_COUNTED_IN):
        return ()
    if _may_count_next_buffer(pointer, after):
        return ()
    # As in fread and qsort: how many there are, and the size of each.
    pair = {_bare(parameter.name) for parameter in after[:2] if is_count(parameter.type)}
    has_two_factors = len(pair) == 2 and "size" in pair and not pair.isdisjoint(_FACTOR_WORDS)
    return (position + 1, position + 2) if has_two_factors else (position + 1,)


def _may_count_next_buffer(pointer: Parameter, after: Sequence[Parameter]) -> bool:
    """As in `encrypt(context, length, out)`. Not if that one has a length too, or the count is named for `pointer`."""
    if len(after) < 2 or not _is_buffer(after[1].type):
        return False
    has_own_length = len(after) > 2 and _is_length_of(after[1].name, after[2])
    return not has_own_length and _is_length_of(after[1].name, after[0])


def is_getter(name: str) -> bool:
    """Whether a variadic function has the name of one that fills what it is given, as `TIFFGetField` has."""
    return _has_verb(name, "get")


def takes_values(name: str) -> bool:
    """Whether it has the name of one that reads what it is given, as `curl_easy_setopt` has."""
    return name in _SYSTEM_CALLS or (_has_verb(name, "set") and not is_getter(name))


def _has_verb(name: str, verb: str) -> bool:
    return f"_{verb}" in f"_{name}" or verb.title() in name


def may_limit_text(signature: Signature, position: int) -> list[int]:
    """The positions of the integers that may say how much of a `const char *` is read."""
    return [
        index
        for index, parameter in enumerate(signature.parameters)
        if _is_named_like_a_length(parameter) or (index > position and parameter.type.name in _SIZE_TYPES)
    ]


def is_length_of_another(signature: Signature, limit: int, position: int) -> bool:
    """Whether such an integer may as well count something else: the buffer before it, or the bytes of a file."""
    parameters = signature.parameters
    if (own := _bare(parameters[position].name)) and _bare(parameters[limit].name).startswith(own):
        return False
    follows_another = limit not in (0, position + 1) and _is_buffer(parameters[limit - 1].type)
    return follows_another or parameters[limit].spelling.endswith(("off_t", "off64_t"))


def _is_named_like_a_length(parameter: Parameter) -> bool:
    name = _bare(parameter.name).rstrip("0123456789")
    return is_count(parameter.type) and (name in _LENGTH_WORDS or name.endswith(("len", "length", "size", "bytes")))


def is_start_of_range(signature: Signature, position: int) -> bool:
    """Whether the next parameter points to the end of this one's text."""
    after = signature.parameters[position + 1 : position + 2]
    return any(_is_text(end.type) and _bare(end.name).endswith(("end", "last", "limit", "stop")) for end in after)


def _bare(name: str) -> str:
    return name.lower().replace("_", "")


def _is_buffer(type: CType) -> bool:
    return isinstance(type, Pointer) and (type.target is VOID or type.target.is_byte)


def _is_length_of(buffer_name: str, parameter: Parameter) -> bool:
    """For `data`, that is `len`, `data_len`, `dlen` or `datal`, and their like."""
    name, own = _bare(parameter.name), _bare(buffer_name)
    spellings = name, name.removeprefix(own), name.removeprefix(own[:1]) if name.endswith("len") else ""
    return is_count(parameter.type) and (not _LENGTH_WORDS.isdisjoint(spellings) or (own != "" and name == f"{own}l"))
