// Stands in for <complex.h> where it is not installed.
#ifndef __STAND_IN_COMPLEX_H
#define __STAND_IN_COMPLEX_H

#define complex _Complex

#endif
