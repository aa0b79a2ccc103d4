// Stands in for <signal.h> where it is not installed.
#ifndef __STAND_IN_SIGNAL_H
#define __STAND_IN_SIGNAL_H

#include <sys/types.h>
typedef int sig_atomic_t;
typedef struct __opaque_sigset_t sigset_t;
typedef struct __opaque_siginfo_t siginfo_t;

#endif
