// Stands in for <dlfcn.h> where it is not installed.
#include <sys/types.h>
