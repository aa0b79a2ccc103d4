// Stands in for <inttypes.h> where it is not installed.
#include <sys/types.h>
