// Stands in for <sys/mman.h> where it is not installed.
#include <sys/types.h>
