// Stands in for <alloca.h> where it is not installed.
#include <sys/types.h>
