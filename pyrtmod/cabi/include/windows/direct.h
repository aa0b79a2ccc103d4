// Stands in for <direct.h> where it is not installed.
#include <sys/types.h>
