// Stands in for <stdlib.h> where it is not installed.
#include <sys/types.h>
