// Stands in for <fenv.h> where it is not installed.
#include <sys/types.h>
