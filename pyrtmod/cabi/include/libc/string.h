// Stands in for <string.h> where it is not installed.
#include <sys/types.h>
