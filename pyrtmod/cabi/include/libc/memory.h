// Stands in for <memory.h> where it is not installed.
#include <sys/types.h>
