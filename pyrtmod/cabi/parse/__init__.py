"""The C parser: tokens in, a syntax tree out. Of names, it knows only which are types."""
