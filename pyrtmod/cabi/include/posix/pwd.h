// Stands in for <pwd.h> where it is not installed.
#include <sys/types.h>
