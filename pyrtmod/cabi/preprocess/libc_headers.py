"""Stand-ins for the C library's headers, for a machine that has none installed.

They give the standard scalar types. Structures stay opaque, so that pointers to them work and
whatever needs their layout is refused. They declare no functions.
"""

from __future__ import annotations

from pyrtmod.cabi.preprocess.compiler_headers import defines, guarded

_TYPES = """
#include <stddef.h>
#include <stdint.h>
typedef __PTRDIFF_TYPE__ ssize_t;
typedef unsigned char u_char;
typedef unsigned short u_short;
typedef unsigned int u_int;
typedef unsigned long u_long;
typedef uint8_t u_int8_t;
typedef uint16_t u_int16_t;
typedef uint32_t u_int32_t;
typedef uint64_t u_int64_t;
typedef char *caddr_t;
typedef int64_t off64_t;
#if defined _FILE_OFFSET_BITS && _FILE_OFFSET_BITS == 64 || defined __APPLE__
typedef int64_t off_t;
#else
typedef long off_t;
#endif
#ifdef _WIN32
typedef long long time_t;
typedef long clock_t;
typedef intptr_t pid_t;
typedef unsigned short mode_t, ino_t;
typedef unsigned int dev_t;
#else
typedef long time_t;
typedef int pid_t, key_t;
typedef unsigned int uid_t, gid_t, id_t, useconds_t, socklen_t;
#ifdef __APPLE__
typedef unsigned long clock_t;
typedef unsigned short mode_t;
typedef int dev_t, suseconds_t;
typedef uint64_t ino_t;
#else
typedef long clock_t, suseconds_t;
typedef unsigned int mode_t;
typedef uint64_t dev_t;
typedef unsigned long ino_t;
typedef int clockid_t;
#endif
#endif
"""
_SEEK = defines({"SEEK_SET": "0", "SEEK_CUR": "1", "SEEK_END": "2"})
_WITH_TYPES = "#include <sys/types.h>\n"

_WINDOWS = """
#include <stdarg.h>
#define WINAPI __stdcall
#define CALLBACK __stdcall
#define APIENTRY __stdcall
#define WINAPIV __cdecl
#define TRUE 1
#define FALSE 0
#define MAX_PATH 260
typedef int BOOL, INT;
typedef char CHAR, *LPSTR;
typedef const char *LPCSTR;
typedef wchar_t WCHAR, *LPWSTR;
typedef const wchar_t *LPCWSTR;
typedef unsigned char BYTE, UCHAR;
typedef short SHORT;
typedef unsigned short WORD, USHORT;
typedef unsigned int UINT;
typedef long LONG, HRESULT;
typedef unsigned long DWORD, ULONG, *LPDWORD;
typedef long long LONGLONG;
typedef unsigned long long ULONGLONG;
typedef intptr_t INT_PTR, LONG_PTR;
typedef uintptr_t UINT_PTR, ULONG_PTR, DWORD_PTR, SIZE_T;
typedef void *HANDLE, *PVOID, *LPVOID;
typedef const void *LPCVOID;
typedef struct HINSTANCE__ *HINSTANCE, *HMODULE;
typedef struct HWND__ *HWND;
"""


def _opaque(names: str) -> str:
    return "".join(f"typedef struct __opaque_{name} {name};\n" for name in names.split())


def _stdint() -> str:
    names = ["intptr", "intmax"]
    names += [f"int{kind}{bits}" for kind in ("", "_least", "_fast") for bits in (8, 16, 32, 64)]
    typedefs = []
    values = {"PTRDIFF_MIN": "(-PTRDIFF_MAX - 1)"}
    for name in names:
        values[f"{name.upper()}_MIN"] = f"(-{name.upper()}_MAX - 1)"
        for either in (name, f"u{name}"):
            upper = either.upper()
            typedefs.append(f"typedef __{upper}_TYPE__ {either}_t;\n")
            values[f"{upper}_MAX"] = f"__{upper}_MAX__"
            if "_" not in name and name != "intptr":
                values[f"{upper}_C(c)"] = f"__{upper}_C(c)"
    for name in ("SIZE_MAX", "PTRDIFF_MAX", "WCHAR_MIN", "WCHAR_MAX", "WINT_MIN", "WINT_MAX"):
        values[name] = f"__{name}__"
    return "".join(typedefs) + defines(values)


_STANDARD = {
    **dict.fromkeys(
        "ctype.h errno.h fcntl.h fenv.h inttypes.h malloc.h memory.h stdlib.h string.h sys/stat.h"
        " tgmath.h".split(),
        _WITH_TYPES,
    ),
    "limits.h": "",
    "stdint.h": _stdint(),
    "sys/types.h": _TYPES,
    "assert.h": "#define assert(condition) ((void)0)\n#define static_assert _Static_assert",
    "complex.h": "#define complex _Complex",
    "locale.h": _WITH_TYPES + _opaque("locale_t"),
    "math.h": "typedef float float_t;\ntypedef double double_t;\n"
    + defines({"HUGE_VAL": "(__builtin_huge_val())", "INFINITY": "(__builtin_inff())"})
    + defines({"NAN": '(__builtin_nanf(""))'}),
    # jmp_buf is an array, so a parameter of that type is a pointer.
    "setjmp.h": "typedef struct __opaque_jmp_buf jmp_buf[1], sigjmp_buf[1];",
    "signal.h": _WITH_TYPES + "typedef int sig_atomic_t;\n" + _opaque("sigset_t siginfo_t"),
    "stdio.h": _WITH_TYPES
    + "#include <stdarg.h>\n#define EOF (-1)\n"
    + _SEEK
    + _opaque("FILE fpos_t"),
    "time.h": _WITH_TYPES + "struct tm;\nstruct timespec;",
    "uchar.h": "#include <wchar.h>\n"
    "typedef __CHAR16_TYPE__ char16_t;\ntypedef __CHAR32_TYPE__ char32_t;",
    "wchar.h": "#include <stdio.h>\n#define __need_wint_t\n#include <stddef.h>\n"
    + _opaque("mbstate_t"),
    "wctype.h": "#include <wchar.h>",
    "unistd.h": _WITH_TYPES + _SEEK,
    "sys/time.h": "#include <time.h>\n#include <sys/select.h>",
    "sys/select.h": _WITH_TYPES + "struct timeval;\n" + _opaque("fd_set"),
}
_POSIX = {
    **dict.fromkeys(
        "alloca.h dlfcn.h grp.h poll.h pwd.h strings.h sys/file.h sys/ioctl.h sys/mman.h"
        " sys/param.h sys/poll.h sys/resource.h sys/uio.h sys/wait.h termios.h".split(),
        _WITH_TYPES,
    ),
    **dict.fromkeys(
        "arpa/inet.h netdb.h netinet/tcp.h net/if.h sys/un.h".split(), "#include <netinet/in.h>"
    ),
    "dirent.h": _WITH_TYPES + _opaque("DIR"),
    "netinet/in.h": "#include <sys/socket.h>\n"
    "typedef uint16_t in_port_t;\ntypedef uint32_t in_addr_t;",
    "pthread.h": "#include <time.h>\n"
    "#ifdef __linux__\ntypedef unsigned long pthread_t;\n"
    "#else\ntypedef struct __opaque_pthread *pthread_t;\n#endif\n"
    + _opaque("pthread_attr_t pthread_barrier_t pthread_cond_t pthread_condattr_t pthread_key_t")
    + _opaque("pthread_mutex_t pthread_mutexattr_t pthread_once_t pthread_rwlock_t"),
    "semaphore.h": _WITH_TYPES + _opaque("sem_t"),
    "sys/socket.h": "#include <sys/select.h>\nstruct sockaddr;",
}
_OF_WINDOWS = {
    **dict.fromkeys("direct.h intrin.h io.h process.h".split(), _WITH_TYPES),
    **dict.fromkeys("basetsd.h windef.h".split(), "#include <windows.h>"),
    "windows.h": _WITH_TYPES + _WINDOWS,
    "winsock2.h": "#include <windows.h>\n#include <sys/select.h>\ntypedef UINT_PTR SOCKET;",
    "ws2tcpip.h": "#include <winsock2.h>\ntypedef int socklen_t;",
}


def libc_header(name: str, is_windows: bool) -> str | None:
    text = _STANDARD.get(name, (_OF_WINDOWS if is_windows else _POSIX).get(name))
    guard = "__STAND_IN_" + name.upper().replace("/", "_").replace(".", "_")
    return None if text is None else guarded(guard, text)
