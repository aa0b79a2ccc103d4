// Stands in for <windef.h> where it is not installed.
#include <windows.h>
