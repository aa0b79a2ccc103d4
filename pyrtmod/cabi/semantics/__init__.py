"""What a syntax tree means: the types that it declares, and a typed tree whose constants are folded."""
