// Stands in for <windows.h> where it is not installed.
#ifndef __STAND_IN_WINDOWS_H
#define __STAND_IN_WINDOWS_H

#include <sys/types.h>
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

#endif
