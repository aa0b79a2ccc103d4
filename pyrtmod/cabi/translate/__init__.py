"""C to Python: inline functions, macros and variables that are in a header, and not in its library."""
