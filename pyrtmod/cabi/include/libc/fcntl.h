// Stands in for <fcntl.h> where it is not installed.
#include <sys/types.h>
