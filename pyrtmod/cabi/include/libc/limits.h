// Stands in for <limits.h> where it is not installed.
// The compiler's header of this name has all that the standard asks for.
