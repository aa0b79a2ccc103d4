// Stands in for <sys/file.h> where it is not installed.
#include <sys/types.h>
