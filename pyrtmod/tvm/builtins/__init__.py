"""The functions that models call by name. Each file has a table of its own."""
