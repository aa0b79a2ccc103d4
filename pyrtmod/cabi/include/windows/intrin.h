// Stands in for <intrin.h> where it is not installed.
#include <sys/types.h>
