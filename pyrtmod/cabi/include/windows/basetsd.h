// Stands in for <basetsd.h> where it is not installed.
#include <windows.h>
