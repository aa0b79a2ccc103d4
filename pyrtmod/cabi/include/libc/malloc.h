// Stands in for <malloc.h> where it is not installed.
#include <sys/types.h>
