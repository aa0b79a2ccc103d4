// Stands in for <sys/stat.h> where it is not installed.
#include <sys/types.h>
