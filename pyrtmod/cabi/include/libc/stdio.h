// Stands in for <stdio.h> where it is not installed.
#ifndef __STAND_IN_STDIO_H
#define __STAND_IN_STDIO_H

#include <sys/types.h>
#include <stdarg.h>
#define SEEK_SET 0
#define SEEK_CUR 1
#define SEEK_END 2
#define EOF (-1)
typedef struct __opaque_FILE FILE;
typedef struct __opaque_fpos_t fpos_t;

#endif
