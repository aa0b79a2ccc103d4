"""C's keywords, with the spellings of gcc, clang and MSVC."""

COMMON_WORDS = ("signed", "unsigned", "short", "long", "int", "char", "float", "double", "void")
SYNONYMS = {
    "__signed": "signed", "__signed__": "signed", "__complex__": "_Complex", "__int8": "char",
    "__int16": "short", "__int32": "int", "__int64": "long long", "_Float32": "float",
    "_Float64": "double", "_Float32x": "double", "_Float64x": "long double",
    "__int128_t": "__int128", "__uint128_t": "unsigned __int128",
}  # fmt: skip
WIDE_FLOATS = ("_Float128", "__float128")
HALF_FLOATS = ("_Float16", "__fp16", "__bf16")
# Those that make up the name of a basic type.
WORDS = frozenset((*COMMON_WORDS, *SYNONYMS, *WIDE_FLOATS, *HALF_FLOATS, "__int128", "_Complex", "__auto_type"))

TAGS = ("struct", "union", "enum")
TYPEOF = ("typeof", "__typeof", "__typeof__", "typeof_unqual", "__typeof_unqual__", "_Atomic")
ALIGNOF = ("_Alignof", "alignof", "__alignof", "__alignof__")
ASM = ("__asm__", "__asm", "asm")
ASSERTIONS = ("_Static_assert", "static_assert")

# The parser takes qualifiers and storage classes for attributes without arguments.
QUALIFIERS = frozenset(
    """
    const __const __const__ static typedef _Atomic
    extern auto register inline __inline __inline__ __forceinline _Noreturn __extension__
    volatile __volatile __volatile__ restrict __restrict __restrict__ __unaligned __w64 __ptr32 __ptr64
    _Nullable _Nonnull _Null_unspecified _Thread_local thread_local __thread
    __cdecl _cdecl __stdcall _stdcall __fastcall __thiscall __vectorcall
    """.split()
)
ATTRIBUTES = frozenset(("__attribute__", "__attribute", "__declspec", "_Alignas", "alignas", *ASM))
# What a declaration can start with, apart from a typedef's name.
SPECIFIERS = QUALIFIERS.union(ATTRIBUTES, WORDS, TAGS, TYPEOF)
STATEMENTS = frozenset("if else while do for switch case default break continue goto return".split())
