// Stands in for <sys/ioctl.h> where it is not installed.
#include <sys/types.h>
