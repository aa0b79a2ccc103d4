"""What differs between processors: glibc's `ucontext_t` and `jmp_buf`, and the registers by their DWARF numbers.

A place in a structure is the index of a 64-bit word.
"""

from __future__ import annotations

import os

_ALL_BITS = 2**64 - 1


class X86_64:
    SLOT_RELOCATIONS = 6, 7  # GLOB_DAT and JUMP_SLOT
    VARIABLE_RELOCATION = 1  # for a pointer in the library's initialized data
    UNKNOWN_RESULT = 0x7F  # as the flags of an `ffi_cif`, this makes libffi abort when a closure returns

    CONTEXT_WORDS = 128
    ARGUMENTS = 13, 14, 17, 19  # rdi, rsi, rdx, rcx
    STACK_POINTER, PROGRAM_COUNTER = 20, 21
    PRESERVED = (3, 16), (6, 15), (12, 9), (13, 10), (14, 11), (15, 12)  # rbx, rbp, r12 to r15, each with its place
    LINK_REGISTER: int | None = None  # a call pushes its return address

    RETURN_ADDRESS = 16
    NEXT_CONTEXT = 3  # rbx, which points to the address of the context that follows a finished one

    JUMP_STACK_POINTER, JUMP_ADDRESS = 6, 7

    @staticmethod
    def unrotated(word: int) -> int:
        """A pointer that glibc has mangled, with only the exclusive-or left to undo."""
        return (word >> 17 | word << 47) & _ALL_BITS


class AArch64:
    SLOT_RELOCATIONS = 1025, 1026
    VARIABLE_RELOCATION = 257
    UNKNOWN_RESULT = 3

    CONTEXT_WORDS = 576
    ARGUMENTS = 23, 24, 25, 26  # x0 to x3
    STACK_POINTER, PROGRAM_COUNTER = 54, 55
    PRESERVED = (
        *((number, 23 + number) for number in range(19, 30)),  # x19 to x29
        *((64 + number, 60 + 2 * number) for number in range(8, 16)),  # d8 to d15
    )
    LINK_REGISTER: int | None = 53

    RETURN_ADDRESS = 30
    NEXT_CONTEXT = 19  # x19, which is the address of the context that follows a finished one

    JUMP_STACK_POINTER, JUMP_ADDRESS = 13, 11

    @staticmethod
    def unrotated(word: int) -> int:
        return word


processor = AArch64 if os.uname().machine == "aarch64" else X86_64
