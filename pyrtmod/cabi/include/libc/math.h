// Stands in for <math.h> where it is not installed.
#ifndef __STAND_IN_MATH_H
#define __STAND_IN_MATH_H

typedef float float_t;
typedef double double_t;
#define HUGE_VAL (__builtin_huge_val())
#define INFINITY (__builtin_inff())
#define NAN (__builtin_nanf(""))

#endif
