#include <time.h>
#include <sys/select.h>
