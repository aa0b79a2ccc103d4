// Stands in for <setjmp.h> where it is not installed.
#ifndef __STAND_IN_SETJMP_H
#define __STAND_IN_SETJMP_H

// An array, so a parameter of that type is a pointer.
typedef struct __opaque_jmp_buf jmp_buf[1], sigjmp_buf[1];

#endif
