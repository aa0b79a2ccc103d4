// The compiler's header of this name has all that the standard asks for.
