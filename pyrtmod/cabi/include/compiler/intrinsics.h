// Stands for <immintrin.h>, <arm_neon.h> and their like. No library exports an intrinsic, so it has only the
// includes that other headers rely on.
#if defined __aarch64__ || defined _M_ARM64
#include <stdint.h>
#else
#include <stddef.h>
#include <mm_malloc.h>
#endif
