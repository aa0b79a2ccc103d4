// Stands in for <sys/resource.h> where it is not installed.
#include <sys/types.h>
