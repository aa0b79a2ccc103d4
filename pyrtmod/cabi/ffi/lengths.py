"""Which of a function's integers say how much lies behind one of its pointers, where no declaration does."""

from __future__ import annotations

from pyrtmod.cabi.types.base import VOID, CType
from pyrtmod.cabi.types.functions import Parameter, Signature
from pyrtmod.cabi.types.pointers import Pointer
from pyrtmod.cabi.types.scalars import Bool, Char, Character, Enum, Integer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_LENGTH_WORDS = set(
    "n nb num count cnt len length size sz bytes nbytes nbyte nmemb maxlen buflen bufsize capacity".split()
)
_FACTOR_WORDS = ("n", "nmemb", "nitems", "count", "num", "maxnum")
# A `void *` of such a name is only handed on, or stands for whole pages.
_NOT_BUFFERS = set("ctx context opaque handle self state arg priv cookie user userdata ud addr".split())
_SIZE_TYPES = ("size_t", "ssize_t")
# Their count is a new size, a limit, a position or a number of bits.
_NOT_COUNTED_IN = ("alloc", "mmap", "mremap", "resize", "strn", "stpn", "strsize", "_nth", "cfb1_", "cfb128_1_")


def is_count(type: CType) -> bool:
    """Whether it is an integer that could say how many of something there are."""
    return isinstance(type, Integer) and not isinstance(type, (Bool, Character, Enum)) and not type.is_byte


def is_text_pointer(type: CType) -> bool:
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
    return follows_size and not (position > 1 and is_text_pointer(parameters[position - 2].type))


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
    is_for_callback = _is_for_callback(parameters, position)
    is_token = pointer.type.target is VOID and _bare(pointer.name) in _NOT_BUFFERS
    if is_string or is_token or is_for_callback or any(word in name.lower() for word in _NOT_COUNTED_IN):
        return ()
    if _may_count_next_buffer(pointer, after):
        return ()
    # As in fread and qsort: how many there are, and the size of each.
    pair = {_bare(parameter.name) for parameter in after[:2] if is_count(parameter.type)}
    has_two_factors = len(pair) == 2 and "size" in pair and not pair.isdisjoint(_FACTOR_WORDS)
    return (position + 1, position + 2) if has_two_factors else (position + 1,)


def _is_for_callback(parameters: Sequence[Parameter], position: int) -> bool:
    """Whether the pointer follows a callback, or goes to one that does the copying, as in `read(to, size, copy)`."""
    if position and _called_by(parameters[position - 1]):
        return True
    pointer: Any = parameters[position].type
    if pointer.target is not VOID or pointer.const or position + 2 >= len(parameters):
        return False
    copy = _called_by(parameters[position + 2])
    return copy is not None and any(is_count(own.type) for own in copy.parameters)


def _called_by(parameter: Parameter) -> Signature | None:
    target = parameter.type.target if isinstance(parameter.type, Pointer) else None
    return target if isinstance(target, Signature) else None


def _may_count_next_buffer(pointer: Parameter, after: Sequence[Parameter]) -> bool:
    """As in `encrypt(context, length, out)`. Not if that one has a length too, or the count is named for `pointer`."""
    if len(after) < 2 or not _is_buffer(after[1].type):
        return False
    has_own_length = len(after) > 2 and _is_length_of(after[1].name, after[2])
    return not has_own_length and _is_length_of(after[1].name, after[0])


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
    return any(
        is_text_pointer(end.type) and _bare(end.name).endswith(("end", "last", "limit", "stop")) for end in after
    )


def _bare(name: str) -> str:
    return name.lower().replace("_", "")


def _is_buffer(type: CType) -> bool:
    return isinstance(type, Pointer) and (type.target is VOID or type.target.is_byte)


def _is_length_of(buffer_name: str, parameter: Parameter) -> bool:
    """For `data`, that is `len`, `data_len`, `dlen` or `datal`, and their like."""
    name, own = _bare(parameter.name), _bare(buffer_name)
    spellings = name, name.removeprefix(own), name.removeprefix(own[:1]) if name.endswith("len") else ""
    return is_count(parameter.type) and (not _LENGTH_WORDS.isdisjoint(spellings) or (own != "" and name == f"{own}l"))
