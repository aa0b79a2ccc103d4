// Stands in for <sys/types.h> where it is not installed.
#ifndef __STAND_IN_SYS_TYPES_H
#define __STAND_IN_SYS_TYPES_H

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

#endif
