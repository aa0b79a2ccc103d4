// Stands in for <wctype.h> where it is not installed.
#include <wchar.h>
