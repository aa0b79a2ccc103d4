// Stands in for <termios.h> where it is not installed.
#include <sys/types.h>
