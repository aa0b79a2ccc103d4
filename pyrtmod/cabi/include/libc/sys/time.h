// Stands in for <sys/time.h> where it is not installed.
#include <time.h>
#include <sys/select.h>
